"""Predicting one sample at a time, as measurements arrive."""
