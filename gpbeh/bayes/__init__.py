"""Posteriors of hyperparameters through Pyro, and the comparison of kernels and lags by evidence."""
