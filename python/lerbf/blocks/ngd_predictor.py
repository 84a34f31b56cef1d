"""The blocks of `NgdPredictor`."""

import numpy as np

from lerbf.blocks.neuron import NeuronBlock
from lerbf.predictors import NgdPredictor


class ngd_predictor_ff(NeuronBlock):
    """`NgdPredictor` on real samples."""

    neuron_type, sample_type = NgdPredictor, np.float32


class ngd_predictor_cc(NeuronBlock):
    """`NgdPredictor` on complex samples."""

    neuron_type, sample_type = NgdPredictor, np.complex64
