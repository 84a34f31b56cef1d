"""Figures 3 to 10 of Hanna, Krcmar and Mandic's paper on error surfaces.

The paper gives no steps, scale or start. So that no rule is favoured, each gets the settings that
do best from `START`, on other runs than those that are shown.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lerbf.cli.experiments.figure import Result, experiment, new_figure
from lerbf.predictors import ErrorSurface
from lerbf.testbed.signals import SignalSource

LENGTH = 1000
DEVIATION = 0.25  # which keeps the signals within the reach of tanh
START = (-1.5, 1.5)
AXIS = np.linspace(-2, 2, 200)
SHOWN = np.arange(0, LENGTH, 10)

_STEPS = np.geomspace(1 / 16, 32, 10)
_ADAPTIVE = {"regularization": np.geomspace(1 / 64, 4, 5), "adaptation": np.geomspace(1e-3, 100, 6)}
_SETTINGS: dict[str, dict[str, Any]] = {
    "ngd": {"step": _STEPS},
    "nngd": {"regularization": _STEPS},
    "eanngd": _ADAPTIVE,
    "fanngd": _ADAPTIVE,
    "stc": {"step": _STEPS, "search_time": [3, 10, 30, 100, 300]},
    "darken_moody": {
        "step": _STEPS,
        "search_time": [3, 30, 300],
        "search_gain": [10, 30, 100, 300],
    },
}
_INPUTS = {"ar4": "Coloured input", "nonlinear": "Nonlinear input", "henon": "Hénon map"}


def surface_of(signal: str, seed: int, recurrent: bool = False) -> ErrorSurface:
    samples = SignalSource(signal, seed=seed).generate(LENGTH)
    return ErrorSurface(DEVIATION * (samples - samples.mean()) / samples.std(), recurrent=recurrent)


def tuned(algorithm: str, surfaces: list[ErrorSurface]) -> dict[str, float]:
    """The settings with the least mean square error over whole runs."""
    names, values = zip(*_SETTINGS[algorithm].items(), strict=True)
    candidates = (dict(zip(names, row, strict=True)) for row in itertools.product(*values))

    def error(settings: dict[str, float]) -> float:
        return sum(
            np.mean(s.trajectory(algorithm, START, **settings).errors ** 2) for s in surfaces
        )

    return min(candidates, key=error)


def draw_surface(axes: Any, surface: ErrorSurface, axis: np.ndarray, title: str) -> np.ndarray:
    errors = surface.grid(axis, axis)
    axes.contour(
        axis, axis, 10 * np.log10(errors), 24, colors="0.75", linewidths=0.6, linestyles="-"
    )
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    axes.plot(axis[column], axis[row], "k+", markersize=12, zorder=3)
    axes.set(xlabel="$w_1$", ylabel="$w_2$", title=title, xlim=axis[[0, -1]], ylim=axis[[0, -1]])
    return errors


def compare(signal: str, algorithms: tuple[str, ...], quick: bool) -> Result:
    """One run's paths and errors, and the height above the surface's floor over many runs."""
    runs = [surface_of(signal, seed) for seed in range(10 if quick else 100)]
    trials = [surface_of(signal, -1 - seed) for seed in range(2 if quick else 30)]
    floors = np.array([[run.grid(AXIS[::2], AXIS[::2]).min()] for run in runs])
    figure, (paths, errors, heights) = new_figure(1, 3, size=(12, 3.9))
    draw_surface(paths, runs[0], AXIS, f"{_INPUTS[signal]}: every tenth weight")
    numbers: dict[str, Any] = {"sample": SHOWN}
    for algorithm in algorithms:
        settings = tuned(algorithm, trials)
        taken = [run.trajectory(algorithm, START, **settings) for run in runs]
        along = [run.at(*path.weights[SHOWN].T) for run, path in zip(runs, taken, strict=True)]
        ratios = along / floors
        excess, median = 10 * np.log10([np.mean(ratios, 0), np.median(ratios, 0)])
        weights, label = taken[0].weights[SHOWN], algorithm.upper().replace("_", "-")
        paths.plot(*weights.T, ".-", markersize=3, linewidth=0.8)
        errors.plot(taken[0].errors[:200], linewidth=0.8)
        (line,) = heights.plot(SHOWN, excess, label=f"{label}, mean")
        heights.plot(SHOWN, median, ":", color=line.get_color(), label=f"{label}, median")
        numbers |= {
            f"{algorithm}_w1": weights[:, 0],
            f"{algorithm}_w2": weights[:, 1],
            f"{algorithm}_excess_db": excess,
            f"{algorithm}_median_excess_db": median,
            f"{algorithm}_settings": [f"{name}={value:.3g}" for name, value in settings.items()],
        }
    errors.set(xlabel="Sample", title="Output error")
    title = f"Error above the least, {len(runs)} runs"
    heights.set(xlabel="Sample", ylabel="dB", title=title, ylim=(-0.1, 2))
    heights.legend()
    return Result(figure, numbers)


@experiment("surfaces-3")
def coloured_ngd(quick: bool) -> Result:
    """NGD and NNGD on coloured input."""
    return compare("ar4", ("ngd", "nngd"), quick)


@experiment("surfaces-4")
def coloured_annealed(quick: bool) -> Result:
    """The search-then-converge rules on coloured input."""
    return compare("ar4", ("stc", "darken_moody"), quick)


@experiment("surfaces-5")
def nonlinear_ngd(quick: bool) -> Result:
    """NGD and NNGD on nonlinear input."""
    return compare("nonlinear", ("ngd", "nngd"), quick)


@experiment("surfaces-6")
def nonlinear_adaptive(quick: bool) -> Result:
    """EANNGD and FANNGD on nonlinear input."""
    return compare("nonlinear", ("eanngd", "fanngd"), quick)


@experiment("surfaces-7")
def henon_map(quick: bool) -> Result:
    """The Henon map."""
    samples = SignalSource("henon").generate(5 * LENGTH)
    figure, (series, attractor) = new_figure(1, 2, size=(9, 3.6))
    series.plot(samples[:100], ".-", linewidth=0.8)
    series.set(xlabel="$k$", ylabel="$x(k)$", title=_INPUTS["henon"])
    attractor.plot(samples[:-1], samples[1:], ".", markersize=1)
    attractor.set(xlabel="$x(k-1)$", ylabel="$x(k)$", title="Its attractor")
    return Result(figure, {"x": samples})


@experiment("surfaces-8")
def henon_ngd(quick: bool) -> Result:
    """NGD and NNGD on the Henon map."""
    return compare("henon", ("ngd", "nngd"), quick)


@experiment("surfaces-9")
def henon_adaptive(quick: bool) -> Result:
    """EANNGD and FANNGD on the Henon map."""
    return compare("henon", ("eanngd", "fanngd"), quick)


@experiment("surfaces-10")
def recurrent_perceptron(quick: bool) -> Result:
    """The recurrent perceptron, from several starts."""
    figure, panels = new_figure(1, 2, size=(9.5, 4.3))
    numbers: dict[str, Any] = {"sample": SHOWN, "grid_w2": AXIS}
    for axes, signal in zip(panels, ("ar4", "nonlinear"), strict=True):
        surface = surface_of(signal, 0, recurrent=True)
        errors = draw_surface(axes, surface, AXIS, _INPUTS[signal])
        numbers[f"{signal}_least_error_at_w2"] = errors.min(1)
        for index, start in enumerate(itertools.product((-1.5, 1.5), repeat=2)):
            weights = surface.trajectory("ngd", start, step=0.3).weights[SHOWN]
            axes.plot(*weights.T, ".-", markersize=3, linewidth=0.8)
            numbers |= {f"{signal}_{index}_w{k + 1}": weights[:, k] for k in range(2)}
        axes.set(xlabel="Input weight", ylabel="Feedback weight")
    return Result(figure, numbers)
