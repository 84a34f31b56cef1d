from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lerbf
from commands import command, read_csv  # noqa: F401
from lerbf.receivers import PreambleDetector
from lerbf.testbed.preamble_files import preamble_symbols
from lerbf.testbed.recorded_bursts import payloads, tag_chunks

QPSK = lerbf.named_points("qpsk")


def record(points, preamble, lengths, gap, sps=1):
    """Samples of bursts through three paths with gain, DC and noise, and the payloads sent."""
    rng = np.random.default_rng(0)
    sent = [rng.choice(points, length) for length in lengths]
    symbols = np.concatenate([np.r_[np.zeros(gap), preamble, payload] for payload in sent])
    taps = np.kron([0.4, 0.8, 0.3], np.ones(sps))
    signal = np.convolve(np.kron(np.r_[symbols, np.zeros(gap)], np.eye(sps)[0]), taps)
    noise = rng.normal(0, 0.03, (len(signal), 2)) @ [1, 1j]
    return 900 * (signal + (noise if np.iscomplexobj(points) else noise.real)) + 50, sent


@pytest.fixture
def capture(command):
    labels = np.random.default_rng(1).integers(0, 4, 128)
    samples, sent = record(QPSK, QPSK[labels], [700] * 3, gap=400, sps=2)
    (samples * np.exp(1e-3j * np.arange(len(samples)))).view(float).astype("i2").tofile("rx.cs16")
    np.savetxt("symbols.txt", QPSK[labels] * 2**0.5)
    Path("bits.txt").write_text("".join(f"{label:02b}" for label in labels))
    return np.concatenate(sent)


@pytest.mark.parametrize(
    ("options", "scale"),
    [("-p symbols.txt", 2**0.5), ("-p bits.txt --constellation QPSK --receiver rbf", 1)],
)
def test_the_payloads_come_out(command, capture, options, scale):
    assert "3 bursts" in command(f"equalize rx.cs16 --sps 2 --payload 700 {options}")
    assert np.abs(np.load("rx-symbols.npy") / scale - capture).max() < 0.3
    report = read_csv("rx-symbols-bursts.csv")
    assert [row["first_symbol"] for row in report] == ["0", "700", "1400"]
    starts = [int(row["start_sample"]) for row in report]
    assert np.allclose(starts, 2 * (400 + 1228 * np.arange(3)), atol=6)
    assert {row["state"] for row in report} == {"locked"}
    assert Path("rx-symbols.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("noise.cf32 -p symbols.txt", "no burst with the preamble"),
        ("rx.cs16 -p symbols.txt --type cs12", "unknown sample type"),
        ("absent.cf32 -p symbols.txt", "No such file"),
        ("noise.cf32 -p symbols.txt -o noise.cf32", "would overwrite"),
        ("rx.cs16 -p symbols.txt --report symbols.txt", "would overwrite"),
        ("rx.cs16 -p symbols.txt --plot absent/a.png", "folder is missing"),
        ("rx.cs16 -p symbols.txt --type s16", "is real"),
        ("rx.cs16 -p symbols.txt --constellation bpsk", "not in constellation"),
        ("rx.cs16 -p symbols.txt --receiver rbf:colour=red", "colour"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_file(command, capture, options, cause):
    np.random.default_rng(2).normal(size=20_000).astype("f4").tofile("noise.cf32")
    assert cause in command(f"equalize {options}", fails=True)


@given(st.integers(90, 3000), st.lists(st.integers(1, 600), min_size=1, max_size=4))
def test_bursts_back_to_back_are_cut_exactly_in_any_chunks(chunk, lengths):
    preamble = np.random.default_rng(1).choice([-1.0, 1.0], 128)
    samples, sent = record([-1.0, 1.0], preamble, lengths, gap=0)
    chunks = np.split(samples.astype("f4"), range(chunk, len(samples), chunk))
    tagged = tag_chunks(chunks, PreambleDetector(preamble, patient=True))
    pieces = {}
    for burst, piece, _ in payloads(tagged, lerbf.SequenceEqualizer([-1, 1], preamble)):
        pieces.setdefault(burst.sample, []).extend(np.sign(piece))
    *whole, last = pieces.values()
    assert whole == [payload.tolist() for payload in sent[:-1]]
    assert last[: lengths[-1]] == sent[-1].tolist()


def test_a_copy_of_the_preambles_beginning_does_not_win():
    preamble = np.random.default_rng(1).choice([-1.0, 1.0], 512)
    samples, _ = record([-1.0, 1.0], np.r_[preamble[:400], preamble], [900], gap=100)
    ((_, starts),) = [
        t for t in tag_chunks([samples], PreambleDetector(preamble, patient=True)) if t[1]
    ]
    assert starts == [501]
    assert PreambleDetector(preamble).process(samples).tolist() == [101, 501]


@pytest.mark.parametrize(
    ("values", "constellation", "size", "expected"),
    [
        ([0, 1, 1], None, 2, [-1, 1, 1]),
        ([3, -1, -3], None, 4, [3, -1, -3]),
        ([1, 1j, -1, -1j], None, 4, [1, 1j, -1, -1j]),
        ([0, 3, 2], [-3, -1, 3, 1], 4, [-3, 1, 3]),
        ([1 + 1j, -1 + 1j], "qpsk", 4, np.array([1 + 1j, -1 + 1j]) / 2**0.5),
    ],
)
def test_a_preamble_is_bits_labels_or_symbols(values, constellation, size, expected):
    points, symbols = preamble_symbols(np.array(values), constellation)
    assert len(points) == size
    assert np.allclose(symbols, expected)
