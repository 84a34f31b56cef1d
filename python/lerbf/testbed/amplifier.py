"""Amplifiers without memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lerbf import checks

AMPLIFIERS = ("rapp", "saleh")


class Amplifier:
    """Multiplies each sample v by a gain that depends on it.

    With p = |v|^2 over the input power at saturation:

    - "rapp", solid state: (1 + p^2)^(-1/4)
    - "saleh", a travelling-wave tube: exp(j pi/3 p / (1 + p)) / (1 + p), with no turn if v is real
    - coefficients (c1, c2, ...): c1 + c2 v + ... if v is real, and c1 + c2 |v| + ... if complex
    """

    def __init__(self, model: str | Sequence[float], backoff_db: float) -> None:
        self._backoff = 10 ** (checks.number("backoff_db", backoff_db, -20, 100) / 10)
        self._name, self._coefficients = "", np.ones(1, np.float32)
        if isinstance(model, str):
            self._name = checks.choice("amplifier", model, AMPLIFIERS)
        else:
            coefficients = checks.finite_array("amplifier", model)
            checks.integer("the length of amplifier", len(coefficients), 1, 16)
            if not coefficients.any():
                raise ValueError("amplifier must have a coefficient that is not zero")
            self._coefficients = checks.stream("amplifier", coefficients, np.float32)

    def distort(self, samples: np.ndarray, mean_power: float) -> None:
        """Work in place, with saturation `backoff_db` above `mean_power`."""
        is_complex = np.iscomplexobj(samples)
        parts = [samples.real, samples.imag] if is_complex else [samples]
        with np.errstate(over="ignore", invalid="ignore"):
            power = sum(part * part for part in parts)
            drive = power * np.float32(1 / (self._backoff * mean_power))
            if self._name == "rapp":
                gain = 1 / np.sqrt(np.sqrt(1 + drive * drive))
            elif self._name == "saleh":
                gain = 1 / (1 + drive)
            else:
                gain = np.polyval(
                    self._coefficients[::-1], np.sqrt(power) if is_complex else samples
                )
            if self._name == "saleh" and is_complex:
                turn = np.float32(np.pi / 3) * drive * gain
                (x, y), cosine, sine = parts, np.cos(turn), np.sin(turn)
                x[:], y[:] = x * cosine - y * sine, x * sine + y * cosine
            for part in parts:
                part *= gain
