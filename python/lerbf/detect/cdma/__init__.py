"""Multiuser detection for CDMA with short codes."""

from lerbf.detect.cdma.baselines import DecorrelatingReceiver, MatchedFilterReceiver, cdma_matrix
from lerbf.detect.cdma.codes import (
    gold_codes,
    kasami_codes,
    m_sequence_codes,
    spreading_codes,
    walsh_codes,
)

__all__ = [
    "DecorrelatingReceiver",
    "MatchedFilterReceiver",
    "cdma_matrix",
    "gold_codes",
    "kasami_codes",
    "m_sequence_codes",
    "spreading_codes",
    "walsh_codes",
]
