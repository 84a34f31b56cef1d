"""Equalizers and CDMA detectors on NumPy arrays."""

from lerbf.receivers.cdma import (
    CdmaDetector,
    DecorrelatingReceiver,
    MatchedFilterReceiver,
    cdma_matrix,
    gold_codes,
    kasami_codes,
    m_sequence_codes,
    spreading_codes,
    walsh_codes,
)
from lerbf.receivers.constellation import Constellation, named_points
from lerbf.receivers.known_channel import (
    BayesianReceiver,
    WienerReceiver,
    channel_matrix,
    sliding_windows,
)
from lerbf.receivers.linear_equalizer import LinearEqualizer
from lerbf.receivers.network import RbfNetwork, fitted_start, paper_start
from lerbf.receivers.preamble_detector import PreambleDetector
from lerbf.receivers.rbf_equalizer import RbfEqualizer
from lerbf.receivers.receiver import Reception
from lerbf.receivers.sequence_equalizer import SequenceEqualizer

__all__ = [
    "BayesianReceiver",
    "CdmaDetector",
    "Constellation",
    "DecorrelatingReceiver",
    "LinearEqualizer",
    "MatchedFilterReceiver",
    "PreambleDetector",
    "RbfEqualizer",
    "RbfNetwork",
    "Reception",
    "SequenceEqualizer",
    "WienerReceiver",
    "cdma_matrix",
    "channel_matrix",
    "fitted_start",
    "gold_codes",
    "kasami_codes",
    "m_sequence_codes",
    "named_points",
    "paper_start",
    "sliding_windows",
    "spreading_codes",
    "walsh_codes",
]
