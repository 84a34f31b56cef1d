"""The Gaussian RBF network that learns by least error rate, and the detectors built on it."""

from lerbf.receivers.network.fitted import fitted_start
from lerbf.receivers.network.paper import paper_start
from lerbf.receivers.network.rbf import RbfNetwork

__all__ = ["RbfNetwork", "fitted_start", "paper_start"]
