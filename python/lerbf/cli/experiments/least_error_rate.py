"""The figures of Chen, Mulgrew and Hanzo, "Adaptive least error rate algorithm", NNSP 2001.

The paper gives no codes, CDMA channel, steps, kernel widths or start: those are this project's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lerbf.cli.experiments.figure import Result, experiment, new_figure
from lerbf.detect.known_channel import BayesianReceiver, WienerReceiver, channel_matrix
from lerbf.detect.network import RbfNetwork, fitted_start, paper_start

_TRAINING = 4000  # symbols, from the paper's start
_FITTED_TRAINING = 256
_CHECKS = np.array([64, 128, 256, 512, 1000, 2000, 3000, _TRAINING])
_STYLES = {"LER": "C0-o", "LMS": "C1-s", "fitted": "C2-^", "Wiener": "k:", "Bayesian": "k--"}


@dataclass
class Link:
    """windows = mixing @ bits + noise. The receiver knows the bits `known`, and wants the first."""

    mixing: np.ndarray
    known: list[int]
    noise_variance: float

    def draw(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        bits = rng.choice([-1.0, 1.0], (count, self.mixing.shape[1]))
        noise = rng.normal(0, self.noise_variance**0.5, (count, len(self.mixing)))
        return bits @ self.mixing.T + noise, bits[:, self.known]

    def bayesian(self) -> BayesianReceiver:
        return BayesianReceiver(self.mixing, self.known[0], self.noise_variance)

    def bounds(self) -> dict[str, float]:
        wiener = WienerReceiver(self.mixing, self.known[0], self.noise_variance)
        return {"Wiener": wiener.error_rate(), "Bayesian": self.bayesian().error_rate()}

    def train(
        self, method: str, num_centers: int, count: int, seed: int, **settings: float
    ) -> RbfNetwork:
        """By "LER" or "LMS" from the paper's start, or "fitted", on `count` symbols."""
        windows, bits = self.draw(_TRAINING, seed)
        if method == "fitted":
            return fitted_start(windows[:count], bits[:count], num_centers)
        network = paper_start(windows[:64], bits[:64, 0], num_centers, rule=method, **settings)
        network.learn(windows[:count], bits[:count, 0])
        return network


def co_channel(snr_db: float) -> Link:
    """0.5 + 1/z, with 1 + 0.5/z at 12 dB below it. The window is 2, and the delay 1."""
    mixing = channel_matrix([0.5, 1], 2, [10 ** (-12 / 20) * np.array([1, 0.5])])
    return Link(mixing, [1, 0, 2], 1.25 * 10 ** (-snr_db / 10))


def downlink(snr_db: float) -> Link:
    """The third of three users, who have 8 chips each and share the channel."""
    signs = ["++++----", "+-+--+-+", "+--+-++-"]
    codes = np.array([[1 if sign == "+" else -1 for sign in code] for code in signs]) / 8**0.5
    spread = np.array([np.convolve(code, [0.8, 0.6, 0.5, *[0] * 6]) for code in codes])
    return Link(np.vstack([spread[:, :8], spread[:, 8:]]).T, [2, 5], 10 ** (-snr_db / 10))


def _error_rate(network: RbfNetwork, test: tuple[np.ndarray, np.ndarray]) -> float:
    return float(np.mean(network.decide(test[0]) != test[1][:, 0]))


def _convergence(link: Link, sizes: list[int], runs: int, title: str) -> Result:
    test = link.draw(20_000, seed=1 << 20)
    figure, (left, right) = new_figure(1, 2)
    numbers: dict[str, Any] = {"symbols": _CHECKS}
    for size, alpha in zip(sizes[::-1], (1, 0.4), strict=False):
        for method in ("LER", "LMS", "fitted"):
            rates, squares = np.empty((2, runs, len(_CHECKS)))
            for run in range(runs):
                for check, count in enumerate(_CHECKS):
                    network = link.train(method, size, count, run)
                    rates[run, check] = _error_rate(network, test)
                    errors = network.output(test[0][:2000]) - test[1][:2000, 0]
                    squares[run, check] = np.mean(errors**2)
            name = f"{method}, {size} centers"
            numbers[f"BER, {name}"], numbers[f"MSE, {name}"] = rates.mean(0), squares.mean(0)
            numbers[f"median BER, {name}"] = np.median(rates, 0)
            left.loglog(_CHECKS, rates.mean(0), _STYLES[method], alpha=alpha, label=name)
            if method != "fitted":
                right.loglog(_CHECKS, squares.mean(0), _STYLES[method], alpha=alpha, label=name)
    for name, rate in link.bounds().items():
        numbers[f"BER, {name}"] = [rate]
        left.loglog(_CHECKS[[0, -1]], [rate] * 2, _STYLES[name], label=name)
    for axes, label in ((left, "bit error rate"), (right, "mean square error")):
        axes.set(xlabel="training symbols", ylabel=label)
        axes.legend(fontsize="small")
    figure.suptitle(f"{title}: mean of {runs} runs")
    return Result(figure, numbers)


def _against_snr(links: dict[float, Link], size: int, runs: int, title: str) -> Result:
    rates: dict[str, list[float]] = {name: [] for name in _STYLES}
    for link in links.values():
        test = link.draw(10_000 * runs, seed=1 << 20)
        for method, count in (("LER", _TRAINING), ("LMS", _TRAINING), ("fitted", _FITTED_TRAINING)):
            networks = (link.train(method, size, count, run) for run in range(runs))
            rates[method].append(float(np.median([_error_rate(each, test) for each in networks])))
        for name, rate in link.bounds().items():
            rates[name].append(rate)
    figure, axes = new_figure()
    for name, values in rates.items():
        axes.semilogy(list(links), np.where(values, values, np.nan), _STYLES[name], label=name)
    axes.set(xlabel="SNR (dB)", ylabel="bit error rate")
    axes.set_title(f"{title}, {size} centers: median of {runs} runs")
    axes.legend()
    return Result(figure, {"snr_db": list(links), **rates})


@experiment("ler-convergence")
def convergence(quick: bool) -> Result:
    """The co-channel equalizer's BER and MSE against training, by LER and by LMS."""
    return _convergence(co_channel(20), [4, 6], 8 if quick else 100, "Co-channel link at 20 dB")


@experiment("ler-boundary")
def boundary(quick: bool) -> Result:
    """The decision boundary of 6 centers trained by LER, beside the optimal one."""
    link = co_channel(20)
    test, runs = link.draw(50_000, seed=1 << 20), 9 if quick else 49
    networks = [link.train("LER", 6, _TRAINING, run) for run in range(runs)]
    network = sorted(networks, key=lambda each: _error_rate(each, test))[runs // 2]
    line = np.linspace(-2.4, 2.4, 241)
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    states, bits = link.bayesian().states()

    figure, axes = new_figure(size=(5.6, 5.6))
    for name, outputs, width, color in (
        ("optimal", link.bayesian().estimate(grid), 3, "0.6"),
        ("LER", network.output(grid), 1, "C0"),
    ):
        axes.contour(line, line, outputs.reshape(241, 241), [0], colors=color, linewidths=width)
        axes.plot([], [], color=color, linewidth=width, label=name)
    axes.scatter(*states.T, 12, np.where(bits > 0, "C3", "k"), label="states")
    axes.scatter(*network.centers.T, 140, "C1", "*", label="centers")
    axes.set(xlabel="r(k)", ylabel="r(k - 1)", title=f"The median of {runs} runs", aspect="equal")
    axes.legend(loc="upper left", fontsize="small")
    numbers = {"state_x": states[:, 0], "state_y": states[:, 1], "state_bit": bits}
    numbers |= {"center_x": network.centers[:, 0], "center_y": network.centers[:, 1]}
    return Result(figure, {**numbers, "weight": network.weights, "width": network.widths})


@experiment("ler-snr")
def snr(quick: bool) -> Result:
    """The co-channel equalizer's BER against SNR, with 4 centers."""
    links = {float(db): co_channel(db) for db in range(10, 27, 4 if quick else 2)}
    return _against_snr(links, 4, 5 if quick else 25, "Co-channel link")


@experiment("ler-rho")
def rho(quick: bool) -> Result:
    """The influence of rho squared on LER, with 4 centers and a fixed step."""
    link, runs = co_channel(20), 9 if quick else 100
    test, ratios = link.draw(50_000, seed=1 << 20), np.geomspace(0.25, 256, 11)
    rates = [
        [_error_rate(link.train("LER", 4, _TRAINING, run, rho=width), test) for run in range(runs)]
        for width in np.sqrt(ratios * link.noise_variance)
    ]
    low, median, high = np.percentile(rates, [25, 50, 75], axis=1)
    figure, axes = new_figure()
    axes.loglog(ratios, median, _STYLES["LER"], label=f"LER: median of {runs} runs, and quartiles")
    axes.fill_between(ratios, low, high, alpha=0.2)
    for name, rate in link.bounds().items():
        axes.loglog(ratios[[0, -1]], [rate] * 2, _STYLES[name], label=name)
    axes.set(xlabel="rho squared over the noise variance", ylabel="bit error rate")
    axes.legend()
    return Result(figure, {"rho2_over_noise": ratios, "median": median, "low": low, "high": high})


@experiment("ler-cdma-convergence")
def cdma_convergence(quick: bool) -> Result:
    """The CDMA detector's BER and MSE against training, by LER and by LMS."""
    return _convergence(downlink(15), [16], 6 if quick else 100, "CDMA user 3 at 15 dB")


@experiment("ler-cdma-snr")
def cdma_snr(quick: bool) -> Result:
    """The CDMA detector's BER against SNR, with 16 centers."""
    links = {float(db): downlink(db) for db in range(4, 17, 4 if quick else 2)}
    return _against_snr(links, 16, 5 if quick else 25, "CDMA user 3")
