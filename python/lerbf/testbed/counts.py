"""Error counts, and how far they can be trusted."""

from __future__ import annotations

import operator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from lerbf import checks


def confidence_interval(errors: float, trials: float, level: float = 0.95) -> tuple[float, float]:
    """Clopper and Pearson's interval for a rate. With no errors, its top is the upper bound.

    >>> print("%g %.2e" % confidence_interval(0, 1_000_000))
    0 3.69e-06
    """
    from scipy.special import betaincinv

    tail = (1 - checks.number("level", level, 0.5, 1 - 1e-12)) / 2
    rest = checks.number("trials", trials, 0) - checks.number("errors", errors, 0, trials)
    low = betaincinv(errors, rest + 1, tail) if errors else 0
    high = betaincinv(errors + 1, rest, 1 - tail) if rest else 1
    return float(low), float(high)


@dataclass(frozen=True)
class Tally:
    """Counts that can be added and subtracted. They are Python integers, which never wrap.

    With nothing counted the rates are NaN, not zero.
    """

    bits: int = 0
    bit_errors: int = 0
    symbols: int = 0
    symbol_errors: int = 0
    bit_pairs: int = 0  # ordered pairs of bits within one cell of 128 symbols
    error_pairs: int = 0  # those of which both are wrong

    @classmethod
    def of_cells(cls, cells: np.ndarray, bits_per_symbol: int) -> Tally:
        """Sum up what `tally_cells` counted."""
        symbols, symbol_errors, bit_errors = cells.sum(1).tolist()
        bits = symbols * bits_per_symbol
        bit_pairs = int(cells[0] @ cells[0]) * bits_per_symbol**2 - bits
        error_pairs = int(cells[2] @ cells[2]) - bit_errors
        return cls(bits, bit_errors, symbols, symbol_errors, bit_pairs, error_pairs)

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(operator.add, _values(self), _values(other)))

    def __sub__(self, other: Tally) -> Tally:
        return Tally(*map(operator.sub, _values(self), _values(other)))

    @property
    def ber(self) -> float:
        return self.bit_errors / self.bits if self.bits else np.nan

    @property
    def ser(self) -> float:
        return self.symbol_errors / self.symbols if self.symbols else np.nan

    @property
    def clustering(self) -> float:
        """How many times more the error count varies than it would if errors were independent."""
        if self.bit_errors <= 0:
            return 1.0
        return 1 + max(self.error_pairs - self.ber**2 * self.bit_pairs, 0) / self.bit_errors

    def ber_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The confidence interval, widened where errors come in clusters, as with feedback."""
        weight = self.clustering
        return confidence_interval(self.bit_errors / weight, self.bits / weight, level)

    def ser_interval(self, level: float = 0.95) -> tuple[float, float]:
        weight = self.clustering
        return confidence_interval(self.symbol_errors / weight, self.symbols / weight, level)

    def __str__(self) -> str:
        if not self.bits:
            return "no bits counted"
        low, high = self.ber_interval()
        rate = f"{self.ber:.2e} ({low:.2e} to {high:.2e})" if low else f"below {high:.2e}"
        return f"BER {rate}, {self.bit_errors:,} errors in {self.bits:,} bits"


_TALLIED = [field.name for field in fields(Tally)]
_values = operator.attrgetter(*_TALLIED)
_SUMMARIZED = ("ber", "ser", *_TALLIED[:4], "losses", "slips", "delay", "locked")


@dataclass(frozen=True)
class ErrorCounts(Tally):
    """What an `ErrorCounter` has seen. The inherited counts cover all of it, lost parts too."""

    lost: Tally = Tally()
    losses: int = 0  # stretches in which the streams did not match: lost bursts and outages
    slips: int = 0  # changes of the delay
    delay: int = 0  # of the received stream: in symbols, or in bits if they are packed
    locked: bool = False

    @property
    def while_locked(self) -> Tally:
        return self - self.lost

    def summary(self, level: float = 0.95) -> dict[str, Any]:
        """The counts, the rates and the interval, as plain numbers."""
        low, high = self.ber_interval(level)
        return {name: getattr(self, name) for name in _SUMMARIZED} | {
            "ber_low": low,
            "ber_high": high,
            "ber_while_locked": self.while_locked.ber,
            "lost_symbols": self.lost.symbols,
        }

    def __str__(self) -> str:
        remarks = [super().__str__()]
        if self.losses:
            remarks.append(f"{self.lost.symbols:,} symbols lost in {self.losses:,} stretches")
        if self.slips:
            remarks.append(f"{self.slips:,} slips")
        return ", ".join(remarks if self.locked else [*remarks, "not locked"])
