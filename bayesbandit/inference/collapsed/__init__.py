"""Posteriors that sample a few parameters, and are conjugate given those."""
