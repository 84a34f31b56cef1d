"""Under a 2 GB cap: sizes past each limit are refused at once, and large ones cost their share."""

import resource
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import lerbf

RNG = np.random.default_rng(0)
BITS = RNG.choice([-1.0, 1.0], 1 << 20)

TOO_LARGE = {
    "constellation of 100,000 points": lambda: lerbf.SequenceEqualizer(np.arange(1e5), BITS[:128]),
    "preamble of a million": lambda: lerbf.SequenceEqualizer("bpsk", BITS),
    "sps 1e9": lambda: lerbf.SequenceEqualizer("bpsk", BITS[:128], 10**9),
    "linear, 1e9 taps": lambda: lerbf.LinearEqualizer("bpsk", BITS[:128], num_taps=10**9),
    "rbf, 1e9 taps": lambda: lerbf.RbfEqualizer("bpsk", BITS[:128], num_taps=10**9),
    "rbf, 1e9 centers": lambda: lerbf.RbfEqualizer("bpsk", BITS[:128], num_centers=10**9),
    "rbf, delay 1e9": lambda: lerbf.RbfEqualizer("bpsk", BITS[:128], delay=10**9),
    "cdma, 1,000 users": lambda: lerbf.CdmaDetector("bpsk", BITS.reshape(1024, -1), 32),
    "cdma, 1e9 chips": lambda: lerbf.CdmaDetector("bpsk", BITS[:128], 10**9),
    "codes of 1e9 chips": lambda: lerbf.walsh_codes(1 << 30),
    "predictor, 1e9 taps": lambda: lerbf.NgdPredictor(10**9),
    "predictor, 500 taps to degree 9": lambda: lerbf.NgdPredictor(500, degree=9),
    "detector, preamble of a million": lambda: lerbf.PreambleDetector(BITS),
    "channel, a million taps": lambda: lerbf.Channel(BITS),
}


def equalize(name, training, symbols, sps=2, equalizer_type=lerbf.SequenceEqualizer):
    preamble = lerbf.random_preamble(name, training)
    source = lerbf.BurstSource(name, preamble, sps=sps)
    channel = lerbf.Channel(
        0.9 ** np.arange(12 * sps) * BITS[: 12 * sps], 35, constellation=name, sps=sps
    )
    equalizer = equalizer_type(name, preamble, sps, soft_output=True)
    for chunk in range(symbols // 10_000):
        equalizer.process(channel.process(source.generate(10_000).samples), [6 * sps] * (not chunk))
    assert equalizer.detector.is_locked()
    return equalizer


GROWING = {
    "usual: QPSK, 256 training, 100,000 symbols": lambda: equalize("qpsk", 256, 100_000),
    "ten times the training": lambda: equalize("qpsk", 2560, 100_000),
    "ten times the symbols": lambda: equalize("qpsk", 256, 1_000_000),
    "largest: 64-QAM, 16,384 training, 8 sps": lambda: equalize("64qam", 16_384, 100_000, 8),
    "the same, RBF": lambda: equalize("64qam", 16_384, 100_000, 8, lerbf.RbfEqualizer),
}


def main():
    equalize("qpsk", 256, 10_000)  # so that imports are not timed
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    for name, make in TOO_LARGE.items():
        began = time.perf_counter()
        try:
            make()
        except ValueError as error:
            print(f"{name:34} refused in {1e3 * (time.perf_counter() - began):5.1f} ms: {error}")
        else:
            raise SystemExit(f"{name} was accepted")
    for name, run in GROWING.items():
        tracemalloc.start()
        began, receiver = time.process_time(), run()
        seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with tempfile.TemporaryDirectory() as folder:
            receiver.save(path := Path(folder, "state"))
            state = path.stat().st_size
        print(f"{name:44} {seconds:5.2f} s, peak {peak / 1e6:5.1f} MB, state {state / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
