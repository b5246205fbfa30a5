"""Turn any model into a wrong one, to serve as the truth of a simulation.

Each function but `from_table` returns an ordinary model function, so worlds compose. One that is
made from a `Problem` keeps its contexts.

>>> import bayesbandit as bb
>>> model = bb.models.gaussian_linear(3)
>>> bb.worlds.drift(bb.worlds.heavy_tails(model, df=3), over=200).__name__
'drift(heavy_tails(gaussian_linear))'
"""

from bayesbandit.analysis.worlds.change import abrupt_change, drift
from bayesbandit.analysis.worlds.data import from_posterior, from_table
from bayesbandit.analysis.worlds.noise import heavy_tails, outliers
from bayesbandit.analysis.worlds.priors import rescale_prior, shift_prior

__all__ = [
    "abrupt_change",
    "drift",
    "from_posterior",
    "from_table",
    "heavy_tails",
    "outliers",
    "rescale_prior",
    "shift_prior",
]
