"""Did the sampler converge?"""

import warnings
from typing import Any

import jax
import numpy as np

from bayesbandit.analysis.diagnostics.report import Finding
from bayesbandit.export.draws import chains_on, nuts_settings, particle_gaps
from bayesbandit.export.groups import import_arviz
from bayesbandit.export.labels import element_name
from bayesbandit.modeling.model import Row
from bayesbandit.problem import Problem

MOST_RHAT, LEAST_ESS, MOST_DIVERGENT, MOST_DISTANCE = 1.05, 100, 0.01, 0.25


def sampler(
    problem: Problem, belief: Any, rows: Row | None, key: jax.Array
) -> tuple[Finding, np.ndarray | None]:
    """The finding, and each element's distance between the agent's particles and new chains."""
    counts = {name: int(n) for name, n in problem.posterior.troubles(belief).items() if n}
    if problem.posterior.method == "conjugate":
        if counts:
            advice = " ".join(problem.posterior.advice[name] for name in counts)
            message = "The posterior is exact, but its arithmetic ran into trouble."
            return Finding("sampler", "problem", message, advice, None, counts), None
        message = f"The posterior is exact ({problem.inference.name}), so nothing has to converge."
        return Finding("sampler", "ok", message), None

    run = chains_on(problem, rows, key, nuts_settings(problem, chains=4, draws=500))
    gaps = particle_gaps(problem, belief, run.draws)
    site = max(gaps, key=lambda name: gaps[name].max())
    rhat, ess = _mixing(run.draws)
    distance, divergent = float(gaps[site].max()), 0.0
    mixing = f"R-hat up to {rhat:.3f}, effective size at least {ess:,.0f}"
    found = f"SMC runs have {mixing}"
    if run.sample_stats:
        divergent = float(run.sample_stats["diverging"].mean())
        found = f"NUTS chains have {mixing} and {divergent:.1%} divergences"
    message = (
        f"Four new {found}. The agent's draws lie within {distance:.2f} of them "
        f"(Kolmogorov distance, on {element_name(problem, site, int(gaps[site].argmax()))})."
    )
    if counts:
        met = ", ".join(f"{name.replace('_', ' ')} ({n})" for name, n in counts.items())
        message += f" While learning, the agent met: {met}."
    suggestion = ""
    if rhat > MOST_RHAT or ess < LEAST_ESS:
        suggestion = (
            "The chains did not converge, so they cannot vouch for the agent. Look for parameters "
            "that the data cannot tell apart, or several modes; tighten or order their priors."
        )
    elif divergent > MOST_DIVERGENT:
        suggestion = (
            "Divergences mean that part of the posterior may be missed. Keep scales away from 0, "
            "and replace hard bounds that depend on parameters with smooth ones."
        )
    elif distance > MOST_DISTANCE and problem.posterior.method == "approximate":
        suggestion = "The agent's approximation is off. Use inference='mcmc'."
    elif distance > MOST_DISTANCE:
        suggestion = "The agent's posterior is off. Raise bb.SMC(particles=) or bb.SMC(max_moves=)."
    details = {"rhat": rhat, "ess": ess, "divergent": divergent, "distance": distance}
    finding = Finding(
        "sampler", "problem" if suggestion else "ok", message, suggestion, None, details | counts
    )
    return finding, np.concatenate([gap.ravel() for gap in gaps.values()])


def _mixing(draws: dict[str, np.ndarray]) -> tuple[float, float]:
    """The largest R-hat and the least bulk effective size."""
    arviz, rhats, sizes = import_arviz(), [1.0], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Chains that never move divide by zero.
        for x in draws.values():
            for chains in np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0).astype(float):
                if np.ptp(chains):
                    rhats.append(float(arviz.rhat(chains, method="z_scale")))
                    sizes.append(float(arviz.ess(chains)))
    count = np.prod(next(iter(draws.values())).shape[:2])
    return min(float(np.nanmax(rhats)), 1e6), float(np.nanmin([count, *sizes]))
