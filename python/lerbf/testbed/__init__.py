"""Sources, channels, error counting, theory and sweeps."""

from lerbf.testbed.noise import NoiseSource
from lerbf.testbed.signals import SIGNALS, SignalSource

__all__ = ["SIGNALS", "NoiseSource", "SignalSource"]
