"""Posteriors that are close to the true one, at a bounded cost."""
