"""Multiuser detection for CDMA with short codes."""

from lerbf.receivers.cdma.codes import (
    gold_codes,
    kasami_codes,
    m_sequence_codes,
    spreading_codes,
    walsh_codes,
)

__all__ = [
    "gold_codes",
    "kasami_codes",
    "m_sequence_codes",
    "spreading_codes",
    "walsh_codes",
]
