"""Error rates on random links, beside GNU Radio's equalizers: random_links.py [COUNT [FIRST_SEED]]

Ours get 128 or 256 training symbols and a loose tag. The stock blocks get 2,000, are tuned in
hindsight for each link, and are spared the gain, DC, carrier and clock errors. Our linear equalizer
meets the stock linear one, and the others meet the better of that and the feedback equalizer.
"""

import sys
from dataclasses import dataclass

import numpy as np

import lerbf
import stock

SYMBOLS = 22_000
EQUALIZERS = {
    "sequence": lerbf.SequenceEqualizer,
    "rbf": lerbf.RbfEqualizer,
    "linear": lerbf.LinearEqualizer,
}
# The Es/N0 in dB at which one symbol in a thousand is wrong with no multipath.
THRESHOLDS = {"bpsk": 6.8, "pam4": 14.1, "qpsk": 10.3, "8psk": 15.7, "16qam": 17.6, "64qam": 24}


@dataclass
class Link:
    description: str
    points: np.ndarray
    sps: int
    training: int
    sent: np.ndarray
    received: np.ndarray
    clean: np.ndarray  # with noise, but no other errors
    peak: int
    tag: int


def random_link(seed, names=tuple(THRESHOLDS), symbols=SYMBOLS, extra_db=0):
    rng = np.random.default_rng(seed)
    name, sps = rng.choice(names), int(rng.choice([1, 1, 1, 2, 2, 2, 3, 4, 5, 8]))
    points, training = lerbf.named_points(name), int(rng.choice([128, 256]))
    is_complex = np.iscomplexobj(points) or rng.random() < 0.4
    spread, paths = rng.choice([1, 2, 3, 5, 8]), rng.integers(1, 6)
    taps = np.zeros(spread * sps + 1, complex if is_complex else float)
    delays = np.r_[0, rng.integers(0, len(taps), paths - 1)]
    gains = rng.normal(size=paths) + (1j * rng.normal(size=paths) if is_complex else 0)
    np.add.at(taps, delays, gains * np.exp(-delays / len(taps)))
    snr_db, rolloff = (
        THRESHOLDS[name] + extra_db + rng.uniform(-2, 2.5),
        rng.choice([0.2, 0.35, 0.5]),
    )
    amplifier = "rapp" if rng.random() < 0.15 else None
    is_matched = sps > 1 and rng.random() < 0.5
    offsets = {
        "carrier_offset": is_complex * rng.uniform(-2e-3, 2e-3),
        "clock_offset_ppm": (sps > 1) * rng.uniform(-80, 80),
    }

    shape = {"sps": sps, "rolloff": rolloff, "dtype": taps.dtype, "seed": seed}
    bursts, pulse = (
        lerbf.BurstSource(points, **shape).generate(symbols),
        lerbf.root_raised_cosine(sps, rolloff),
    )
    lead = 40 * sps
    channel = lerbf.Channel(
        taps,
        snr_db,
        snr_kind="esn0",
        constellation=points,
        amplifier=amplifier,
        backoff_db=5,
        **shape,
    )
    clean = channel.process(np.r_[np.zeros(lead), bursts.samples])
    if is_matched:
        clean = np.convolve(clean, pulse, "same")
    # The offsets come last, so that both sides meet the same noise.
    received = lerbf.Channel(**shape, **offsets).process(clean)
    received = 10 ** rng.uniform(-3, 3) * (received + 0.3 * rng.normal() * received.std())
    first = lead + bursts.sample_starts[0]
    description = (
        f"seed {seed}: {name} {'complex' if is_complex else 'real'}, {sps} sps, "
        f"{paths} paths over {spread}, {snr_db:.0f} dB, {training} training"
        f"{', matched' * is_matched}{', amplifier' * bool(amplifier)}"
    )
    peak, tag = first + int(np.abs(taps).argmax()), first + int(rng.integers(-12 * sps, 12 * sps))
    return Link(description, points, sps, training, bursts.symbols, received, clean, peak, tag)


def error_rate(equalizer_type, link):
    equalizer = equalizer_type(link.points, link.sent[: link.training], link.sps)
    try:
        symbols = equalizer.receive(link.received, link.tag)
    except ValueError:  # no preamble was found
        return 1.0
    return stock.symbol_error_rate(link.points, symbols, link.sent)


def stock_error_rate(link):
    return stock.tuned_error_rates(link.points, link.sent, link.clean, link.sps, link.peak)


def report(links, theirs, error_rate=error_rate, worst=6):
    # Five errors are added to each side, so that links with almost none do not rank by chance.
    few = 5 / (SYMBOLS - stock.TRAINING)
    for name, equalizer_type in EQUALIZERS.items():
        ours = np.array([error_rate(equalizer_type, link) for link in links])
        peers = np.array(theirs)[:, 0 if name == "linear" else 1]
        ratios = (ours + few) / (peers + few)
        print(
            f"{name} / stock: median {np.median(ratios):.2f}, "
            f"90th percentile {np.quantile(ratios, 0.9):.2f}, "
            f"above 1 on {np.sum(ratios > 1)} of {len(links)} links"
        )
        for k in np.argsort(-ratios)[:worst]:
            print(f"  {ratios[k]:6.2f}  {ours[k]:.1e} / {peers[k]:.1e}  {links[k].description}")


def main(count=200, first_seed=0):
    links = [random_link(seed) for seed in range(first_seed, first_seed + count)]
    report(links, [stock_error_rate(link) for link in links])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
