"""Kernel operator → factor → posterior, in float64 torch on any device."""
