"""From tuned samples, an estimate and priors to posteriors: one detector for each method."""
