"""What users may fix of a window detector. The rest is worked out from the preamble."""

from __future__ import annotations

from typing import Any

import numpy as np

from lerbf import checks
from lerbf.detect.network.rbf import MAX_CENTERS, checked_settings
from lerbf.signal.constellation import Constellation

STARTS = ("fitted", "paper")


class NetworkOptions:
    """The size and start of a network, and in `settings` those of its rule that were given."""

    def __init__(
        self,
        constellation: Constellation,
        training: np.ndarray,
        num_centers: int | None = None,
        start: str = "fitted",
        rule: str = "ler",
        step: float | None = None,
        decay: float | None = None,
        rho: float | None = None,
    ) -> None:
        self.num_centers = checks.optional_integer(
            "num_centers", num_centers, len(constellation), MAX_CENTERS
        )
        self.start = checks.choice("start", start, STARTS)
        self.settings: dict[str, Any] = checked_settings(rule, step, decay, rho)
        if self.start == "paper" and 0 < len(np.unique(training)) < len(constellation):
            raise ValueError('start="paper" needs every point to be in training_sequence')

    @property
    def are_defaults(self) -> bool:
        """But for `step`, `decay` and `rho`, which the recurrent network has too."""
        is_ler = self.settings["rule"] == "ler"
        return is_ler and self.start == "fitted" and self.num_centers is None

    def tune(self, settings: dict[str, Any]) -> None:
        """Change these settings. None goes back to the default."""
        self.settings = {"rule": "ler", **checked_settings(**{**self.settings, **settings})}
