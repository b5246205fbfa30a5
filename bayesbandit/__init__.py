"""Bayesian sequential decisions from ordinary NumPyro models."""

import lazy_loader

import bayesbandit.core  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
