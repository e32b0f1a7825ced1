"""Fitting the one form to its simulation error."""
