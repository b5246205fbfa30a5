"""Exact posteriors: one file for each conjugate family."""
