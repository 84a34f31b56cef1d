"""Blocks over `SequenceEqualizer`."""

import numpy as np

from lerbf.blocks.equalizer import EqualizerBlock
from lerbf.receivers import SequenceEqualizer


class sequence_equalizer_ff(EqualizerBlock):
    equalizer_type, sample_type = SequenceEqualizer, np.float32


class sequence_equalizer_cc(EqualizerBlock):
    equalizer_type, sample_type = SequenceEqualizer, np.complex64
