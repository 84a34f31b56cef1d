"""From a stream of samples to rows of symbols: tuning, the search for bursts, the blind start."""
