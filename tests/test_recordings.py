import tracemalloc

import numpy as np
import pytest
import sigmf
import soundfile
from scipy.io import wavfile

from lerbf.cli.support.samples import writing_samples
from lerbf.testbed.preamble_files import read_preamble
from lerbf.testbed.recordings import open_recording

PAIRS = np.random.default_rng(0).integers(-100, 100, (50, 2))
IQ = PAIRS @ [1, 1j]
SERIES = [0.5, -1.25, 3, 2, -7.5, 1]


def read_all(path, *arguments):
    recording = open_recording(path, *arguments)
    samples = np.concatenate(list(recording.chunks(7)))
    assert len(samples) == recording.length
    assert samples.dtype == (np.complex64 if recording.is_complex else np.float32)
    return samples


def write_sigmf(folder):
    PAIRS.astype(">i2").tofile(folder / "a.sigmf-data")
    fields = {"core:datatype": "ci16_be", "core:sample_rate": 48e3}
    dataset = sigmf.SigMFFile(data_file=folder / "a.sigmf-data", global_info=fields)
    dataset.add_capture(0)
    dataset.tofile(folder / "a.sigmf-meta")
    return dataset


@pytest.mark.parametrize(
    ("name", "stored", "expected"),
    [
        ("a.cf32", IQ.astype("c8"), IQ),
        ("a.F32", IQ.real.astype("f4"), IQ.real),
        ("a.cs16", PAIRS.astype("i2"), IQ),
        ("a.cs8", PAIRS.astype("i1"), IQ),
        ("a.cu8", (PAIRS + 128).astype("u1"), IQ + 0.5 + 0.5j),
        ("a.i8", IQ.real.astype("i1"), IQ.real),
    ],
)
def test_raw_samples(tmp_path, name, stored, expected):
    stored.tofile(tmp_path / name)
    assert np.array_equal(read_all(tmp_path / name), expected)


@pytest.mark.parametrize(
    "stored", [IQ, IQ.astype(">c8"), IQ[:, None], PAIRS, PAIRS.T, PAIRS.T.copy(), PAIRS.copy("F")]
)
def test_npy_in_any_layout(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    assert np.array_equal(read_all(tmp_path / "a.npy"), IQ)


def test_wav_is_mono_or_iq(tmp_path):
    wavfile.write(tmp_path / "iq.wav", 8000, PAIRS.astype("i2"))
    soundfile.write(tmp_path / "mono.wav", IQ.real / 128, 8000, "PCM_24")
    assert np.array_equal(read_all(tmp_path / "iq.wav"), IQ / 32768)
    assert np.array_equal(read_all(tmp_path / "mono.wav"), IQ.real / 128)


@pytest.mark.parametrize("name", ["a.sigmf-meta", "a.sigmf-data", "b.sigmf"])
def test_sigmf(tmp_path, name):
    write_sigmf(tmp_path).archive(str(tmp_path / "b.sigmf"))
    assert np.array_equal(read_all(tmp_path / name), IQ)
    assert open_recording(tmp_path / name).sample_rate == 48e3


@pytest.mark.parametrize("name", ["a.cs16", "a.npy", "a.wav", "a.sigmf-data"])
def test_a_truncated_or_empty_file_is_refused(tmp_path, name):
    PAIRS.astype("i2").tofile(tmp_path / "a.cs16")
    np.save(tmp_path / "a.npy", IQ)
    wavfile.write(tmp_path / "a.wav", 8000, PAIRS.astype("i2"))
    write_sigmf(tmp_path)
    path = tmp_path / name
    for kept, cause in ((slice(-2 if name == "a.cs16" else -16), "truncated"), (slice(0), "empty")):
        path.write_bytes(path.read_bytes()[kept])
        with pytest.raises(ValueError, match=cause):
            open_recording(path)


def test_an_unknown_type_is_refused_with_the_known_ones(tmp_path):
    IQ.astype("c8").tofile(tmp_path / "a.bin")
    for sample_type in (None, "cf24"):
        with pytest.raises(ValueError, match=r"sample type.*cs16"):
            open_recording(tmp_path / "a.bin", sample_type)
    assert np.array_equal(read_all(tmp_path / "a.bin", "CF32"), IQ)


def test_memory_does_not_grow_with_the_file(tmp_path):
    with open(tmp_path / "a.cs8", "wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    assert sum(map(len, open_recording(tmp_path / "a.cs8").chunks())) == 32 << 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.25\n3\n2\n-7.5\n1",
        "\ufeffRun 7 of 2024\r\n\r\nvolts\r\n0.5\r\n\u22121.25\r\n\r\n3\r\n2\r\n-7.5\r\n+1e0\r\n",
        "0.5, -1.25, 3, 2, -7.5, 1\n",
        "# scope\nt;U\n0;0,5\n1;-1,25\n2;3\n;\n3;2\n4;-7,5\n5;1\n",
        ",value\n0,0.5\n1,-1.25\n2,3\n3,2\n4,-7.5\n5,1\n",
        "day\tlevel\n" + "".join(f"2024-01-0{k + 1}\t{x}\n" for k, x in enumerate(SERIES)),
        '"0,5"\n"-1,25"\n3\n2\n"-7,5"\n1\n',
    ],
)
def test_a_series_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_all(tmp_path / "a.csv").tolist() == SERIES


def test_columns_are_chosen_and_never_guessed(tmp_path):
    path = tmp_path / "a.csv"
    np.savetxt(path, PAIRS, delimiter=",", header="Left,Right", comments="")
    with pytest.raises(ValueError, match=r"left, right.*--column"):
        open_recording(path)
    assert np.array_equal(read_all(path, None, "RIGHT"), IQ.imag)
    assert np.array_equal(read_all(path, None, "1,2"), IQ)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n2\noops\n3\n", "line 3: 'oops'"),
        ('"1,234"\n"2,100"\n', "line 1"),
        ("a\n", "no numbers"),
        ("v\n#DIV/0!\n2\n3\n", "line 2"),
        ("1\n(2)\n3\n", "line 2"),
        ("day,v\n1 May,2\n2 May,3\nTotal,5\n", "line 4"),
    ],
)
def test_bad_text_is_refused_by_line(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        open_recording(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("preamble = [1, -1, -1,\n  1, 1]\n", [1, -1, -1, 1, 1]),
        ("[ 1. -1. -1.\n  1.]", [1, -1, -1, 1]),
        ("sync word\n0110 0001\n", [0, 1, 1, 0, 0, 0, 0, 1]),
        (" (1.0e+00+1.0e+00j)\n (-1.0e+00-1.0e+00j)\n", [1 + 1j, -1 - 1j]),
        ("1 + 1i   -1 - 1i", [1 + 1j, -1 - 1j]),
        ("1,1\n-1,-1\n", [1 + 1j, -1 - 1j]),
        ("Q;I\n1;-1\n-1;1\n", [-1 + 1j, 1 - 1j]),
    ],
)
def test_a_preamble_as_people_save_it(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    assert read_preamble(tmp_path / "a.txt").tolist() == expected


@pytest.mark.parametrize("suffix", ["npy", "csv", "raw"])
@pytest.mark.parametrize("samples", [(IQ / 7).astype("c8"), (IQ.real / 7).astype("f4")])
def test_written_samples_read_back_exactly(tmp_path, suffix, samples):
    is_complex = np.iscomplexobj(samples)
    path = tmp_path / f"a.{suffix}".replace("raw", "cf32" if is_complex else "f32")
    with writing_samples(path, is_complex) as append:
        for chunk in np.split(samples, [0, 20]):
            append(chunk)
    assert np.array_equal(read_all(path), samples)
