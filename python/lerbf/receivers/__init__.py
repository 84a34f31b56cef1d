"""Equalizers and CDMA detectors on NumPy arrays."""

__all__: list[str] = []
