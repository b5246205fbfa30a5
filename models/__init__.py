"""Ready-made models. Each returns a plain NumPyro function, such as a user could write."""

from bayesbandit.models.bridge import binomial_bridge
from bayesbandit.models.clicks import beta_bernoulli, hierarchical_clicks
from bayesbandit.models.delays import lognormal_delays, student_t_delays, weather
from bayesbandit.models.demand import censored_demand, poisson_demand
from bayesbandit.models.doses import dose_finding
from bayesbandit.models.glm import glm
from bayesbandit.models.linear import gaussian_linear, logistic
from bayesbandit.models.networks import neural_network
from bayesbandit.models.processes import gaussian_process
from bayesbandit.models.ranking import cascade
from bayesbandit.models.revenue import revenue_per_visitor
from bayesbandit.models.sparse import sparse_linear

__all__ = [
    "beta_bernoulli",
    "binomial_bridge",
    "cascade",
    "censored_demand",
    "dose_finding",
    "gaussian_linear",
    "gaussian_process",
    "glm",
    "hierarchical_clicks",
    "logistic",
    "lognormal_delays",
    "neural_network",
    "poisson_demand",
    "revenue_per_visitor",
    "sparse_linear",
    "student_t_delays",
    "weather",
]
