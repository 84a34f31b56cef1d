import numpy as np
import pytest

from lerbf import kernels
from lerbf.receivers.channel_fit import acquire
from lerbf.receivers.constellation import named_points
from lerbf.receivers.detector import NoPreamble
from lerbf.receivers.front_end import FrontEnd
from lerbf.receivers.preamble import Preamble
from lerbf.receivers.samples import SampleBuffer


def buffered(samples):
    is_complex = np.iscomplexobj(samples)
    buffer = SampleBuffer(1 + is_complex, 2000)
    buffer.append(samples.astype(np.complex64 if is_complex else np.float32))
    return buffer


@pytest.mark.parametrize("sps", range(2, 9))
def test_resampling_finds_a_tone_between_the_samples(kernel, sps):
    def tone(times):
        return np.exp(2j * np.pi * (0.31 + 0.002) * times)

    samples = buffered(50 * tone(np.arange(400 * sps) / sps) + 7)
    front = FrontEnd(samples, 10 * sps, 300, sps)
    front.state["dc"], front.state["gain"], front.state["fraction"] = 7, 1 / 50, 0.3
    front.state["frequency"] = 2 * np.pi * 0.002
    times = np.arange(400).reshape(200, 2) / 2
    expected = tone(times + 10 + 0.3 / sps) * np.exp(-2j * np.pi * 0.002 * times)
    np.testing.assert_allclose(front.read(samples, 200), expected, atol=0.01)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("sps", "resamples"), [(1, True), (2, True), (5, True), (31, False)])
def test_the_twins_condition_alike(instruction_set, dtype, sps, resamples):
    raw = np.random.default_rng(sps).normal(size=400 * sps).view(dtype)
    raw[50 * sps] = 1e6
    samples = buffered(raw)
    front = FrontEnd(samples, 60 * sps, 100, sps, resamples=resamples)
    front.take_out(0.1, 0.02)
    front.move(-50)
    native = front.read(samples, 96)
    assert front.status()["clipped"]
    kernels.use("numpy")
    np.testing.assert_allclose(native, front.read(samples, 96), atol=1e-4)


def test_damaged_samples_become_zeros_and_are_counted(kernel):
    raw = np.ones(37, np.float32)
    raw[[0, 5, 20, 35, 36]] = np.nan, -np.inf, 1e-41, 1e30, 0
    samples = buffered(raw)
    assert samples.values(0, 37).sum() == 32
    assert [samples.take_damage(6), samples.take_damage(37), samples.take_damage(37)] == [2, 2, 0]


def test_reading_outside_the_samples_is_refused(kernel):
    samples = buffered(np.arange(100.0))
    with pytest.raises(ValueError, match="outside the samples"):
        FrontEnd(samples, 90, 10, 1).read(samples, 16)


@pytest.mark.parametrize("length", [64, 128, 3000])
@pytest.mark.parametrize("tag_error", [-12, 0, 12])
def test_the_fit_finds_the_channel_and_its_offsets(length, tag_error):
    rng = np.random.default_rng(length)
    sent, taps = rng.choice(named_points("qpsk"), length + 300), np.array([0.4, 0.8j, -0.45])
    clean = np.convolve(sent, taps)
    noisy = clean + 0.05 * rng.normal(size=2 * len(clean)).view(complex)
    samples = buffered(1e-3 * (noisy * np.exp(2j * np.pi * 4e-3 * np.arange(len(clean))) + 0.5j))
    front, fit = acquire(samples, 100 + tag_error, Preamble(sent[100 : 100 + length]), 1)
    assert front.sample == 100 + length
    cramer_rao = np.sqrt(6 * 0.005 / (0.75 * length) ** 3) / (2 * np.pi)
    assert front.status()["carrier_offset"] == pytest.approx(4e-3, abs=3 * cramer_rao)
    assert front.state["dc"] == pytest.approx(0.5e-3j, abs=3e-5)
    assert 10 * np.log10(fit.snr) == pytest.approx(23, abs=1.5)
    np.testing.assert_allclose(fit.taps[:, 0] / fit.taps[1, 0], taps / taps[1], atol=0.04)


def test_noise_is_not_taken_for_a_preamble():
    rng = np.random.default_rng(0)
    preamble = Preamble(rng.choice(named_points("qpsk"), 128))
    for _ in range(50):
        with pytest.raises(NoPreamble):
            acquire(buffered(rng.normal(size=800).view(complex)), 100, preamble, 1)


@pytest.mark.parametrize("pattern", [[1], [1, -1], [1, 1, -1], [1, 1j, -1, -1j]])
def test_a_preamble_that_cannot_identify_a_channel_is_refused(pattern):
    with pytest.raises(ValueError, match="cannot identify"):
        Preamble(np.resize(np.array(pattern) * 1.0, 128))
