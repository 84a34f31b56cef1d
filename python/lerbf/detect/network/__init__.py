"""The Gaussian RBF network that learns by least error rate, and the detectors built on it."""

from lerbf.detect.network.fitted import fitted_start
from lerbf.detect.network.paper import paper_start
from lerbf.detect.network.rbf import RbfNetwork

__all__ = ["RbfNetwork", "fitted_start", "paper_start"]
