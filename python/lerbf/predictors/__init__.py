"""The NGD family of predictors and adaptive filters, and their error surfaces."""

from lerbf.predictors.ngd import NgdFilter, NgdPredictor

__all__ = ["NgdFilter", "NgdPredictor"]
