"""Make `from gnuradio import lerbf` give the `lerbf` package."""

import sys

import lerbf

sys.modules[__name__] = lerbf
