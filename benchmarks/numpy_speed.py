"""The speed of the array classes without the C++ kernel."""

import time

import numpy as np

import lerbf
from lerbf import kernels

PREAMBLE = lerbf.random_preamble("bpsk", 256)
SENT = lerbf.BurstSource("bpsk", PREAMBLE).generate(30_000).symbols
RECEIVED = lerbf.Channel("paper", 16).process(SENT)
CHIPS = np.kron(RECEIVED, [1, -1, -1, 1, 1, 1, -1, 1]).astype(np.float32)
SIX_CENTERS = {"num_taps": 2, "delay": 1, "num_feedback": 0, "num_centers": 6}

JOBS = {
    "SequenceEqualizer": lambda: lerbf.SequenceEqualizer("bpsk", PREAMBLE).receive(RECEIVED),
    "RbfEqualizer": lambda: lerbf.RbfEqualizer("bpsk", PREAMBLE).receive(RECEIVED),
    "RbfEqualizer, 6 centers": lambda: lerbf.RbfEqualizer("bpsk", PREAMBLE, **SIX_CENTERS).receive(
        RECEIVED
    ),
    "LinearEqualizer": lambda: lerbf.LinearEqualizer("bpsk", PREAMBLE).receive(RECEIVED),
    "CdmaDetector, one user": lambda: lerbf.CdmaDetector("bpsk", PREAMBLE, 8).receive(CHIPS),
    "NgdPredictor, 16 taps": lambda: lerbf.NgdPredictor(16).process(RECEIVED),
    "Channel": lambda: lerbf.Channel("paper", 16).process(SENT),
}

if __name__ == "__main__":
    kernels.use("numpy")
    for name, job in JOBS.items():
        job()
        began = time.perf_counter()
        count = len(job())
        print(f"{name:26}{count / (time.perf_counter() - began) / 1e6:8.2f} million items a second")
