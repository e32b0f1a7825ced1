"""Kernel subspace identification of x⁺ = Ax + Bφ(u), y = Cx + Dφ(u)."""
