"""Equalizers and CDMA detectors on NumPy arrays."""

from lerbf.receivers.constellation import Constellation, named_points
from lerbf.receivers.linear_equalizer import LinearEqualizer
from lerbf.receivers.rbf_equalizer import RbfEqualizer
from lerbf.receivers.receiver import Reception
from lerbf.receivers.sequence_equalizer import SequenceEqualizer

__all__ = [
    "Constellation",
    "LinearEqualizer",
    "RbfEqualizer",
    "Reception",
    "SequenceEqualizer",
    "named_points",
]
