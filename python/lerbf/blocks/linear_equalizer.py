"""Blocks over `LinearEqualizer`."""

import numpy as np

from lerbf.blocks.equalizer import EqualizerBlock
from lerbf.blocks.receiver import TunableBlock
from lerbf.receivers import LinearEqualizer


class linear_equalizer_ff(EqualizerBlock, TunableBlock):
    equalizer_type, sample_type = LinearEqualizer, np.float32


class linear_equalizer_cc(EqualizerBlock, TunableBlock):
    equalizer_type, sample_type = LinearEqualizer, np.complex64
