"""The ways to get a model from data."""
