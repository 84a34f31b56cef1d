"""The picture that `lerbf demo` saves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lerbf.cli.support.output import new_figure
from lerbf.detect.known_channel import BayesianReceiver, sliding_windows
from lerbf.testbed.boundary import NetworkPlane

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SYMBOL_COLORS = {-1: "#2166ac", 1: "#d95f02"}
_COLORS = {"lerbf": "black", "Bayesian": "#1b9e77", "GNU": "0.6"}
_AXIS = np.linspace(-2.4, 2.4, 720)


def draw(
    samples: np.ndarray,
    bayesian: BayesianReceiver,
    network: Mapping[str, Any],
    linear_taps: np.ndarray,
    races: Mapping[str, Mapping[str, int]],
) -> Figure:
    """`network` is an RBF equalizer's status. `races` are error counts, under their titles."""
    figure, axes = new_figure(len(races), 2, size=(11.5, 5.8), width_ratios=[3, 2])
    for unused in axes[:, 0]:
        unused.remove()
    plane = figure.add_subplot(axes[0, 1].get_gridspec()[:, 0])
    _draw_plane(plane, samples, bayesian, network, linear_taps)
    for bars, (title, errors) in zip(axes[:, 1], races.items(), strict=True):
        colors = [_COLORS[name.split()[0]] for name in errors]
        labels = [name.replace(", ", "\n") for name in errors]
        drawn = bars.barh(labels, list(errors.values()), color=colors)
        bars.bar_label(drawn, [f"{count:,}" for count in errors.values()], padding=3)
        bars.set(title=title, xticks=[], xlim=(0, 1.2 * max(1, *errors.values())))
        bars.invert_yaxis()
        bars.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def _draw_plane(
    plane: Any,
    samples: np.ndarray,
    bayesian: BayesianReceiver,
    network: Mapping[str, Any],
    linear_taps: np.ndarray,
) -> None:
    grid = np.dstack(np.meshgrid(_AXIS, _AXIS))
    centers = network["centers"].reshape(-1, 2)
    scores = NetworkPlane(network).decide(grid @ [1, 1j]) - 0.5
    tints = list(_SYMBOL_COLORS.values())
    plane.contourf(_AXIS, _AXIS, scores, [-np.inf, 0, np.inf], colors=tints, alpha=0.1)
    plane.plot(*sliding_windows(samples[:3000], 2).T, ".", color="0.6", markersize=1.5)
    states, wanted = bayesian.states()
    for symbol, color in _SYMBOL_COLORS.items():
        label = f"States for {symbol:+}"
        plane.plot(*states[wanted == symbol].T, "o", color=color, markersize=4, label=label)
    plane.plot(*centers.T, "k*", markersize=14, markerfacecolor="white", label="RBF centers")
    for label, values, style in (
        ("lerbf RBF", scores, "-"),
        ("Bayesian", bayesian.estimate(grid.reshape(-1, 2)).reshape(scores.shape), "--"),
        ("GNU Radio linear", grid @ linear_taps, "-."),
    ):
        color = _COLORS[label.split()[0]]
        plane.contour(_AXIS, _AXIS, values, [0], colors=color, linestyles=style)
        plane.plot([], style, color=color, label=label)
    plane.set(title="Decision boundaries on two samples", xlabel="r(k)", ylabel="r(k - 1)")
    plane.set(xlim=_AXIS[[0, -1]], ylim=_AXIS[[0, -1]])
    plane.legend(loc="lower right", fontsize=9, framealpha=1)
