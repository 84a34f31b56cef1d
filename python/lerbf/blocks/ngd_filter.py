"""The blocks of `NgdFilter`."""

import numpy as np

from lerbf.blocks.neuron import NeuronBlock
from lerbf.predictors import NgdFilter


class ngd_filter_ff(NeuronBlock):
    """`NgdFilter` on real samples."""

    neuron_type, sample_type = NgdFilter, np.float32


class ngd_filter_cc(NeuronBlock):
    """`NgdFilter` on complex samples."""

    neuron_type, sample_type = NgdFilter, np.complex64
