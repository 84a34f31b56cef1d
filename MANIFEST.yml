title: gr-lerbf
version: 0.1.0
brief: Least-error-rate equalizers, a CDMA multiuser detector and nonlinear predictors
tags: [sdr, equalizer, cdma, adaptive filter, bit error rate]
author: [The gr-lerbf authors]
copyright_owner: [The gr-lerbf authors]
license: GPL-3.0-or-later
gr_supported_version: ["3.10"]
description: >-
  Receivers that work out the channel from a preamble and need no tuning, the NGD family of
  nonlinear predictors, and the channels, noise sources and error counters to test them.
