"""The NGD family of predictors and adaptive filters, and their error surfaces."""

__all__: list[str] = []
