"""A model at work: linearisation, export, predictive control and the next experiment."""
