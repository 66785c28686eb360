"""The baseline of one metric. `band.Baseline` puts the other modules together."""
