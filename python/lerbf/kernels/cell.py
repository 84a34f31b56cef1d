"""One run's view of all users of a CDMA cell. Its C++ twin is in lib/cell-inl.h."""

from __future__ import annotations

import numpy as np

from lerbf.kernels.tuner import RUN, join

LAGS = 4  # symbol periods in which a signature lies
SLOTS = RUN + 16  # symbols decided together, of which the last are decided again in the next run
MAX_USERS, MAX_CHIPS = 64, 256
LEAST_ABSENT, MOST_ABSENT = 1e-5, 0.95

USER = np.dtype(
    [
        ("column", "i4"),  # of the output
        ("first", "i4"),  # the range of chips that the signature may fill
        ("last", "i4"),
        ("exposure", "f4"),  # share of the others' uncertain energy that disturbs this user
        ("absent", "f4"),  # prior probability that a symbol was not sent
        ("step", "f4"),  # of the signature's tracking
        ("doubt", "f4"),  # running mean of the probability that a decision is wrong
    ]
)
CELL = np.dtype(
    [
        ("memory", "i8"),  # symbols in a state of the joint search, or 0 for cancellation alone
        ("can_fall_silent", "i8"),
        ("scale", "f8"),  # of the output
        ("spacing", "f8"),  # of the points
        ("noise", "f8"),  # a running mean of its variance in a chip
        ("dc_runs", "f8"),
    ]
)


class Cell:
    """The users' estimated symbols, and `residual`, the chips less what those explain.

    `chips` has one row a chip and one column a symbol period. `costs[user, point, slot]` is in
    nats, and its last point is silence.
    """

    def __init__(
        self,
        chips: np.ndarray,
        signatures: np.ndarray,
        users: np.ndarray,
        points: np.ndarray,
        state: np.ndarray,
    ) -> None:
        self.chips, self.users, self.state = chips, users, state
        places = np.arange(signatures.shape[-1])
        self.inside = (users["first"][:, None] <= places) & (places < users["last"][:, None])
        self.signatures = (join(signatures) * self.inside).reshape(len(users), LAGS, -1)
        self.energies = (np.abs(self.signatures) ** 2).sum((1, 2)) + 1e-12
        self.points = np.append(join(points), 0)
        self.noise, self.nats = float(state["noise"]), len(points) / 2
        self.costs = np.zeros((len(users), len(self.points), SLOTS))

    def restart(self, past: np.ndarray) -> None:
        """Know only the symbols before the run."""
        self.residual = self.chips.copy()
        for lag in range(1, LAGS):
            self.residual[:, :lag] -= self.signatures[:, lag].T @ past[:, -lag:]
        self.means = np.zeros((len(self.users), SLOTS), self.chips.dtype)
        self.variances = np.zeros(self.means.shape)

    def correlate(self, user: int, chips: np.ndarray) -> np.ndarray:
        """The matched filter's output in each slot."""
        outputs = self.signatures[user].conj() @ chips
        return np.sum([outputs[lag, lag : lag + SLOTS] for lag in range(LAGS)], 0)

    def estimate(self, user: int) -> np.ndarray:
        """This user's symbols, from the chips less all other symbols."""
        return self.means[user] + self.correlate(user, self.residual) / self.energies[user]

    def assume(self, user: int, means: np.ndarray) -> float:
        """Change one user's symbols. Return the largest square change that matters to this run."""
        change = means - self.means[user]
        self.means[user] = means
        for lag, chips in enumerate(self.signatures[user]):
            self.residual[:, lag : lag + SLOTS] -= chips[:, None] * change
        return float((np.abs(change[:RUN]) ** 2).max())

    def posteriors(self, user: int) -> np.ndarray:
        weights = np.exp(-np.minimum(self.costs[user] - self.costs[user].min(0), 60))
        return weights / weights.sum(0)

    def believe(self, user: int) -> float:
        """Assume the posterior means that follow from this user's costs."""
        posteriors = self.posteriors(user)
        means = self.points @ posteriors
        spread = np.abs(self.points) ** 2 @ posteriors - np.abs(means) ** 2
        self.variances[user] = np.maximum(spread, 0)
        return self.assume(user, means)
