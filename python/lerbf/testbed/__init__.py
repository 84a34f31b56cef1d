"""Sources, channels, error counting, theory and sweeps."""

__all__: list[str] = []
