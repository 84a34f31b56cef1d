"""The neuron's inputs: taps, their products, the bias and the outputs fed back."""

from __future__ import annotations

import math
from itertools import chain, combinations_with_replacement

import numpy as np

from lerbf import checks
from lerbf.kernels.neuron import OUTPUT_ROW
from lerbf.storage import Part

MAX_TERMS = 4096
MAX_DEGREE = 9
MAX_FEEDBACK = 64
MAX_DELAY = 4096
ONES_ROW, NET_ROW, INPUT_ROW = 2, 3, 4  # NET_ROW is for the sums that would meet the targets


class Terms(Part):
    """Each term is a row of the tape at some lag, so a product is worked out once for all its lags.

    Real signals get every product of up to `degree` taps (a Volterra series). Complex ones get
    x|x|^(p-1) at each tap, for p up to `degree` (a memory polynomial).
    """

    def __init__(
        self,
        num_taps: int,
        degree: int,
        num_feedback: int,
        bias: bool,
        delay: int,
        is_complex: bool,
    ) -> None:
        self.num_taps = taps = checks.integer("num_taps", num_taps, 1)
        self.degree = checks.integer("degree", degree, 1, MAX_DEGREE)
        self.num_feedback = checks.integer("num_feedback", num_feedback, 0, MAX_FEEDBACK)
        self.bias, self.is_complex, self.reach = bool(bias), is_complex, delay + taps - 1
        driven = (
            taps * self.degree if is_complex else math.comb(taps + self.degree, self.degree) - 1
        )
        self.count = driven + self.bias + self.num_feedback
        if driven > MAX_TERMS:
            raise ValueError(
                f"num_taps={taps} and degree={self.degree} give {driven:,} terms; "
                f"the limit is {MAX_TERMS:,}"
            )
        # The row of (a, b, ...) holds x(k) x(k-a) x(k-b) ..., or x(k) |x(k)| |x(k)| ...
        choices = range(1 if is_complex else taps)
        products = (combinations_with_replacement(choices, order) for order in range(self.degree))
        rows = {lags: row for row, lags in enumerate(chain(*products), INPUT_ROW)}
        self.recipes = [(row, rows[lags[:-1]], lags[-1]) for lags, row in rows.items() if lags]
        places = [
            (row, delay + lag, len(lags) + 1)
            for lags, row in rows.items()
            for lag in range(taps - max(lags, default=0))
        ]
        places += [(ONES_ROW, 0, 0)] * self.bias
        places += [(OUTPUT_ROW, lag + 1, -1) for lag in range(self.num_feedback)]
        self.rows, self.lags, self.orders = np.array(places).T.copy()
        self.num_rows = INPUT_ROW + len(rows)

    def multiply(self, tape: np.ndarray, begin: int, end: int) -> None:
        """Fill these columns of the rows of products from the input's row."""
        inputs = tape[INPUT_ROW]
        if self.is_complex and self.recipes:
            squares = np.square(inputs[begin:end].view(np.float32))
            magnitudes = np.sqrt(squares[::2] + squares[1::2]).astype(np.complex64)
        for row, parent, lag in self.recipes:
            factor = magnitudes if self.is_complex else inputs[begin - lag : end - lag]
            np.multiply(tape[parent, begin:end], factor, out=tape[row, begin:end])

    def units(self, input_deviation: float, target_deviation: float) -> np.ndarray:
        """What turns each of the neuron's weights into one for signals that are not scaled."""
        with np.errstate(over="ignore"):
            units = target_deviation * input_deviation ** -self.orders.astype(float)
        return np.where(self.rows == OUTPUT_ROW, 1.0, units)
