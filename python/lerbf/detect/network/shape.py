"""Which samples and past decisions make a symbol's window, and where a page keeps them."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.tuner import join, split
from lerbf.kernels.window import LEAD, cut_windows


class WindowShape:
    """`count` samples, newest first, and the last `num_feedback` decisions.

    A row has the `branches` samples of one symbol period. The window's last row comes `delay` rows
    after the one in which its symbol begins to arrive, and the symbol lasts for `length` rows.
    """

    def __init__(
        self,
        parts: int,
        branches: int,
        count: int,
        delay: int,
        length: int,
        num_feedback: int,
    ) -> None:
        self.parts, self.branches, self.count = parts, branches, count
        self.delay, self.length, self.num_feedback = delay, length, num_feedback
        self.ages, reversed_branches = np.divmod(np.arange(count), branches)
        self.sample_branches = branches - 1 - reversed_branches

    def offsets(self, columns: int) -> np.ndarray:
        """Of the parts of the samples, and then of the decisions, in a page this wide."""
        parts = np.arange(self.parts)
        samples = (parts * self.branches + self.sample_branches[:, None]) * columns - self.ages[
            :, None
        ]
        past = 1 + np.arange(self.num_feedback)[:, None]
        decisions = (self.parts * self.branches + parts) * columns - past
        return np.concatenate([samples.ravel(), decisions.ravel()]).astype(np.int32)

    def windows(self, page: np.ndarray) -> np.ndarray:
        """The network's inputs for each symbol of a full page."""
        return cut_windows(page, self.offsets(page.shape[1]), LEAD, page.shape[1])

    def page(self, rows: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """The page for `symbols`, of which the last has its window's end in the last of `rows`."""
        page = np.zeros((self.parts * (self.branches + 1), LEAD + len(symbols)), np.float32)
        rows = rows[-page.shape[1] :]
        page[: -self.parts, -len(rows) :] = split(rows.T, self.parts).reshape(-1, len(rows))
        page[-self.parts :, LEAD:] = split(symbols, self.parts)
        return page

    def contents(self, page: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the symbols in a page, or in some of its columns."""
        branches = page[: -self.parts].astype(float).reshape(self.parts, self.branches, -1)
        return join(branches).T, join(page[-self.parts :].astype(float))

    def columns(self, taps: np.ndarray, delay: int) -> np.ndarray:
        """Row `i` is what a symbol adds to the window, if it began `i` rows before the last.

        There are rows up to `delay` at least.
        """
        begun = np.arange(max(len(taps) + self.ages[-1], delay + 1))[:, None] - self.ages
        inside = (begun >= 0) & (begun < len(taps))
        return np.where(inside, taps[begun.clip(0, len(taps) - 1), self.sample_branches], 0)
