"""Regressions whose discrete parameters choose the design, and their exact posteriors."""

import itertools

import numpy as np
from scipy import special


def log_evidence(design, y, scale, noise=1.0, weight=1.0, mean=0.0):
    """Of `y = design @ w` plus normal noise with `w ~ N(mean, scale)`, up to a shared constant."""
    residual = y - mean * design.sum(1)
    weighted = design.T * weight / noise**2
    precision, pull = np.eye(design.shape[1]) + scale**2 * weighted @ design, weighted @ residual
    explained = scale**2 * pull @ np.linalg.solve(precision, pull)
    total = np.sum(weight * residual**2) / noise**2
    return (explained - total - np.linalg.slogdet(precision)[1]) / 2


def inclusion(x, y, chance, scale, **settings):
    """The probability that each feature is used, by enumeration."""
    sets = np.array([*itertools.product([0, 1], repeat=x.shape[1])])
    logs = [log_evidence(x[:, used > 0], y, scale, **settings) for used in sets]
    return special.softmax(logs + sets.sum(1) * special.logit(chance)) @ sets
