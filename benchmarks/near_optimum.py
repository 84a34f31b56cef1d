"""Symbol error rates from a short preamble, beside sequence estimation with the channel known."""

import sys
from pathlib import Path

import numpy as np

import lerbf
import stock

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from links import errors, multipath, viterbi

BURSTS, SYMBOLS = 40, 6000


def compress(v):
    return 1.4 * v / (1 + 0.4 * np.abs(v) ** 2) * np.exp(0.3j * np.abs(v) ** 2)


# Constellation, paths, SNR in dB, training symbols, and the curve.
LINKS = {
    "Proakis A, BPSK": ("bpsk", lerbf.channel_taps("proakis_a"), 10, 128, None),
    "Proakis B, QPSK": ("qpsk", lerbf.channel_taps("proakis_b"), 12, 128, None),
    "Proakis C, BPSK": ("bpsk", lerbf.channel_taps("proakis_c"), 15, 128, None),
    "late energy, 8-PSK": ("8psk", [0.35, -0.45j, 0.8], 16, 128, None),
    "null, 16-QAM": ("16qam", [0.7, 0.7j], 18.5, 128, None),
    "amplifier, QPSK": ("qpsk", [0.6, 0.7, 0.4j], 12, 256, compress),
}


def rates(name, taps, snr_db, training, curve, seed):
    points, curve = lerbf.named_points(name), curve or (lambda v: v)
    sent, received = multipath(name, np.array(taps), snr_db, SYMBOLS, seed, curve)
    decided = [
        viterbi(received, points, np.array(taps), curve),
        lerbf.SequenceEqualizer(name, sent[:training]).receive(received),
        lerbf.RbfEqualizer(name, sent[:training]).receive(received),
    ]
    theirs = stock.tuned_error_rates(points, sent, received, 1, int(np.abs(taps).argmax()))
    return [*(errors(name, symbols, sent, training).mean() for symbols in decided), theirs[1]]


if __name__ == "__main__":
    print(f"{'':20}{'known':>9}{'sequence':>9}{'rbf':>9}{'stock':>9}")
    for label, link in LINKS.items():
        means = np.mean([rates(*link, seed) for seed in range(BURSTS)], 0)
        print(f"{label:20}" + "".join(f"{mean:9.1e}" for mean in means), flush=True)
