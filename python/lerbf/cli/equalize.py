"""Find the bursts in a recording, and write their symbols, a report and a plot.

    lerbf equalize capture.cs16 --preamble preamble.txt --sps 4

The symbols are the payloads, one after another, on the constellation's scale. The report has a
row for each burst, which says where its symbols are.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lerbf import checks
from lerbf.cli.support import output
from lerbf.cli.support.choices import equalizer_class, name_and_options, name_or_numbers
from lerbf.cli.support.samples import add_recording_arguments, recording_from, writing_samples
from lerbf.receivers import LinearEqualizer
from lerbf.receivers.preamble_detector import PreambleDetector
from lerbf.receivers.receiver import MAX_TRAINING, Receiver
from lerbf.signal.constellation import CONSTELLATIONS
from lerbf.sync.band import CARRIER_RANGE
from lerbf.sync.search import FALSE_ALARM_RATE
from lerbf.testbed.preamble_files import preamble_symbols, read_preamble
from lerbf.testbed.recorded_bursts import FoundBurst, payloads, tag_chunks
from lerbf.testbed.recordings import Recording

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED = 4000
_PRINTED = 20
_REPORTED = (
    "start_sample", "first_symbol", "symbols", "snr_db", "carrier_offset", "estimated_error_rate",
    "discontinuities", "damaged", "state",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_arguments(parser)
    add = parser.add_argument
    add("-p", "--preamble", type=Path, required=True, metavar="FILE",
        help="its symbols, bits or labels: as text, .npy or raw samples")  # fmt: skip
    add("--preamble-type", metavar="TYPE", help="as --type, for the preamble")
    add("--training", type=int, metavar="N", help="use only the file's first N symbols")
    add("--constellation", type=name_or_numbers,
        help=f"points, or {', '.join(CONSTELLATIONS)} (default: from the preamble)")  # fmt: skip
    add("--sps", type=float, default=1, help="samples a symbol: 1, or 1.5 and up (default: 1)")
    add("--max-carrier-offset", type=float, default=CARRIER_RANGE, metavar="CYCLES",
        help="a symbol, within which the carrier is sought (default: %(default)s)")  # fmt: skip
    add("--payload", type=int, metavar="N", help="symbols a burst (default: until its signal ends)")
    add("--receiver", default="sequence",
        help="sequence (default), rbf or linear, with options as in rbf:num_taps=8")  # fmt: skip
    add("--false-alarm-rate", type=float, default=FALSE_ALARM_RATE, metavar="RATE",
        help="of the search for preambles, a sample (default: %(default)s)")  # fmt: skip
    add("-o", "--output", type=Path, metavar="FILE",
        help="the symbols, as .npy, .csv, .cf32 or .f32 (default: NAME-symbols.npy)")  # fmt: skip
    add("--report", type=Path, metavar="FILE", help="default: beside them, ending in -bursts.csv")
    add("--plot", type=Path, metavar="FILE", help="default: beside them, as .png")


def run(options: argparse.Namespace) -> None:
    recording = recording_from(options)
    receiver, detector = _receiver_and_detector(options, recording)
    inputs = [*recording.files, options.preamble]
    symbols, report, plot = output.three_outputs(options, inputs, "symbols", "bursts")

    shown: list[tuple[Any, ...]] = []
    plotted, sample = None, np.zeros(0, np.float32)
    bursts = written = 0
    with writing_samples(symbols, recording.is_complex) as write, output.writing_csv(report) as log:
        log(_REPORTED)
        tagged = tag_chunks(_read(recording), detector)
        for burst, piece, is_last in payloads(tagged, receiver):
            write(piece)
            if len(piece) and (plotted := plotted or burst) is burst:
                sample = np.concatenate([sample, piece[: _PLOTTED - len(sample)]])
            written += len(piece)
            if is_last:
                bursts += burst.status["event"] != "rejected"
                log(row := _row(burst, written - burst.symbols))
                shown = [*shown, row][: _PRINTED + 1]
        if plotted is None:
            advice = "check it, --sps, --type and --constellation"
            cause = f"the first match has no payload ({shown[0][-1]})" if shown else advice
            raise ValueError(
                f"no burst with the preamble {options.preamble} in {options.recording}: {cause}"
            )
        output.save_figure(plot, _plot(recording, plotted, sample, receiver))

    output.print_table(dict(zip(_REPORTED, zip(*shown[:_PRINTED], strict=True), strict=True)))
    if len(shown) > _PRINTED:
        print("...")
    print(
        f"{bursts:,} burst{'s' * (bursts > 1)} in {recording.length:,} samples: "
        f"{written:,} symbols from {len(receiver.constellation)} points"
    )
    print(f"Wrote {symbols}, {report} and {plot}")


def _receiver_and_detector(
    options: argparse.Namespace, recording: Recording
) -> tuple[Receiver, PreambleDetector]:
    values = read_preamble(options.preamble, options.preamble_type)
    points, preamble = preamble_symbols(values, options.constellation)
    if options.training is not None:
        preamble = preamble[: checks.integer("--training", options.training, 1, len(preamble))]
    if len(preamble) > MAX_TRAINING:
        raise ValueError(
            f"{options.preamble} has {len(preamble):,} symbols, and a preamble has at most "
            f"{MAX_TRAINING:,}: take its beginning, as with --training 1024"
        )
    if np.iscomplexobj(points) and not recording.is_complex:
        raise ValueError(f"the constellation is complex, but {options.recording} is real")
    name, settings = name_and_options(options.receiver)
    settings |= {"payload_length": options.payload, "dtype": recording.read(0, 1).dtype}
    settings |= {"max_carrier_offset": options.max_carrier_offset}
    try:
        receiver = equalizer_class(name)(points, preamble, options.sps, **settings)
    except TypeError as error:
        raise ValueError(f"the receiver {options.receiver}: {error}") from error
    detector = PreambleDetector(
        preamble,
        options.sps,
        carrier=receiver.band.carrier,
        max_carrier_offset=options.max_carrier_offset,
        false_alarm_rate=options.false_alarm_rate,
        patient=True,
    )
    return receiver, detector


def _read(recording: Recording) -> Iterator[np.ndarray]:
    with output.progress(total=recording.length, unit="S", unit_scale=True) as bar:
        for chunk in recording.chunks():
            yield chunk
            bar.update(len(chunk))


def _row(burst: FoundBurst, first_symbol: int) -> tuple[Any, ...]:
    status = burst.status
    measured = (status.get(name, np.nan) for name in ("snr_db", "carrier_offset", "error_rate"))
    state = (
        f"rejected: {status.reason}"
        if status.event == "rejected"
        else "lost"
        if burst.lost
        else "locked"
    )
    return (
        burst.sample,
        first_symbol,
        burst.symbols,
        *measured,
        burst.discontinuities,
        burst.damaged,
        state,
    )


def _plot(
    recording: Recording, burst: FoundBurst, symbols: np.ndarray, receiver: Receiver
) -> Figure:
    """A receiver's output sits on the points, so a linear equalizer's shows the noise beside it."""
    points, sps, training = receiver.constellation.points, receiver.sps, len(receiver.training)
    band = receiver.band
    first = max(burst.sample - round(32 * sps), 0)
    start, length = burst.sample - first, round((training + len(symbols) + 64) * sps)
    samples = recording.read(first, min(length, recording.length - first))
    equalizer = LinearEqualizer(
        points,
        points[receiver.training],
        sps,
        carrier=band.carrier,
        max_carrier_offset=band.max_carrier_offset,
    )
    # Not `receive`, which would raise for a burst that only the better receiver could fit.
    parts = equalizer.process(samples, [start]), equalizer.flush()
    linear = np.concatenate([part.symbols for part in parts])[
        equalizer.latency + int(start / sps) :
    ]
    panels = {
        "As recorded": samples[np.arange(start + training * sps, len(samples), sps).astype(int)],
        "Through a linear equalizer": linear[training:],
        "As written": symbols,
    }
    figure, row = output.new_figure(1, 3, size=(13, 4.7))
    row[2].sharex(row[1])
    row[2].sharey(row[1])
    for axes, (title, values) in zip(row, panels.items(), strict=True):
        values = values[: len(symbols)]
        where = (values.real, values.imag) if receiver.is_complex else (values,)
        axes.plot(*where, ".", markersize=6 if axes is row[2] else 2, alpha=0.5)
        axes.set(title=title, xlabel="I" if receiver.is_complex else "Symbol")
    row[0].set_ylabel("Q" if receiver.is_complex else "Amplitude")
    figure.suptitle(
        output.plain(f"{recording.files[0].name}: the burst at sample {burst.sample:,}")
    )
    return figure
