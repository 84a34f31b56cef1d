"""Blocks over `RbfEqualizer`."""

import numpy as np

from lerbf.blocks.equalizer import EqualizerBlock
from lerbf.blocks.receiver import NetworkBlock
from lerbf.receivers import RbfEqualizer


class rbf_equalizer_ff(EqualizerBlock, NetworkBlock):
    equalizer_type, sample_type = RbfEqualizer, np.float32


class rbf_equalizer_cc(EqualizerBlock, NetworkBlock):
    equalizer_type, sample_type = RbfEqualizer, np.complex64
