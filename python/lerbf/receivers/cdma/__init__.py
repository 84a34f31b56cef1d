"""Multiuser detection for CDMA with short codes."""

from lerbf.receivers.cdma.baselines import DecorrelatingReceiver, MatchedFilterReceiver, cdma_matrix
from lerbf.receivers.cdma.codes import (
    gold_codes,
    kasami_codes,
    m_sequence_codes,
    spreading_codes,
    walsh_codes,
)
from lerbf.receivers.cdma.detector import CdmaDetector

__all__ = [
    "CdmaDetector",
    "DecorrelatingReceiver",
    "MatchedFilterReceiver",
    "cdma_matrix",
    "gold_codes",
    "kasami_codes",
    "m_sequence_codes",
    "spreading_codes",
    "walsh_codes",
]
