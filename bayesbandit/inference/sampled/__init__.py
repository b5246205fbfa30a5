"""Posteriors by sequential Monte Carlo and by NUTS."""
