"""Test an agent's model against its log, and say what was found in words."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandit.analysis.diagnostics.convergence import MOST_DISTANCE, sampler
from bayesbandit.analysis.diagnostics.evidence import EProcess, Residuals
from bayesbandit.analysis.diagnostics.means import Means
from bayesbandit.analysis.diagnostics.plots import Plotted
from bayesbandit.analysis.diagnostics.priors import Conflict, conflict
from bayesbandit.analysis.diagnostics.replay import replayed
from bayesbandit.analysis.diagnostics.report import Finding, Report
from bayesbandit.core.checks import check_count, check_number
from bayesbandit.core.errors import ModelError
from bayesbandit.export.labels import action_names, element_name
from bayesbandit.export.pointwise import can_simulate, scaled_sites
from bayesbandit.export.rows import rounds_of
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.modeling.laws import BINARY
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import take
from bayesbandit.problem import Problem

QUESTIONS = ("mean", "dispersion", "tails", "drift", "correlation")
_FEWEST_TRIALS = 20
_SHORT = 100


def check(agent: Agent, *, seed: int = 0, level: float = 0.05) -> Report:
    """Ask whether the sampler converged, the prior fits, and the outcomes behave as predicted.

    Under the right model, the tests of the prior and of the residuals together raise a false alarm
    with probability at most `level`, however the actions were chosen. The agent is not changed.

    >>> import bayesbandit as bb
    >>> agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2)), bb.Thompson())
    >>> print(bb.diagnostics.check(agent))
    No verdict: the log is empty. Each row is judged by the ones before it.
    """
    if not isinstance(agent, Agent):
        raise ModelError(f"check needs a bb.Agent, not {type(agent).__name__}.")
    check_count("seed", seed, 0)
    check_number("level", level, 0.02, 0.5)
    return check_latest(agent, seed, float(level), None)


def check_latest(agent: Agent, seed: int, level: float, most: int | None) -> Report:
    """As `check`. With `most`, it is on only so many of the log's latest entries."""
    problem, rng = agent.problem, np.random.default_rng(seed)
    if problem.traced.contexts.sparse:
        raise ModelError(
            "check runs NUTS on every weight, and hashed words have too many. Check the same model "
            "without text=, or judge this one on new rows with posterior.predict."
        )
    belief, rows, dates, _, weighted = inspection.observations(agent, most)
    if rows is None:
        return Report(0, level)
    with problem.precision():
        # In order of decision, or successes that were reported first would look like drift.
        order = dates.argsort(kind="stable")
        rows, dates, outcomes = take(rows, order), dates[order], int(rows.weight.sum())
        if len(rounds_of(rows, rng, 1).count) < 2:
            return Report(outcomes, level)
        rounds = rounds_of(rows, rng, _FEWEST_TRIALS)
        keys, model = jax.random.split(as_key(seed_words(seed)), 3), problem.traced
        converged, distances = sampler(problem, belief, weighted, keys[0])
        prior, residuals = conflict(problem, belief, keys[1], rng), None
        if can_simulate(model) and any(seen.any() for seen in rows.seen.values()):
            ranks, fit = replayed(problem, rounds, dates[rounds.sources], keys[2], rng)
            residuals = Residuals(ranks, rng)
            residuals = residuals if residuals.seen.any() else None
        share = level / (5 + (model.size(model.outcomes) > 1))
        findings = [_prior(problem, prior, residuals, share)]

    notes = [f"Under the right model, at most {level * 100:g}% of logs raise a false alarm."]
    gaps = distances, MOST_DISTANCE
    if residuals is None:
        cause = "No outcome was seen" if can_simulate(model) else "A factor enters every round"
        skipped = f"{cause}, so there are no predictions to compare."
        findings += [Finding(name, "skipped", skipped) for name in QUESTIONS]
        plotted = Plotted(np.zeros(0), None, {}, share, prior.quantiles, *gaps)
    else:
        bets = {"dispersion": residuals.dispersion(), "tails": residuals.tails()}
        bets["drift"] = residuals.drift()
        if residuals.has_pairs:
            bets["correlation"] = residuals.together()
        means = Means(problem, fit, ranks.streams)
        findings += [_mean(problem, means, share), *_residuals(problem, residuals, bets, share)]
        findings = _attributed(findings, means, outcomes)
        judged = residuals.ranks.rows
        tested = {finding.name for finding in findings if finding.p_value is not None}
        paths = {name: bet.path for name, bet in bets.items() if name in tested}
        paired = residuals.has_pairs and len(model.outcomes) == 1
        plotted = Plotted(judged, residuals.uniform, paths, share, prior.quantiles, *gaps, paired)
        if len(judged) < len(rounds.count):
            notes.append(f"All rows were learnt from, and {len(judged):,} evenly spaced judged.")
    if len(rounds.count) < _SHORT:
        size = "is short" if outcomes < _SHORT else "has few rows"
        notes.append(f"The log {size}, so only a gross fault would show.")
    if problem.half_life:
        notes.append("Predictions forget as the agent does, which makes that rate approximate.")
    if problem.power != 1:
        notes.append("The model is judged without its power.")
    if scaled := scaled_sites(model):
        notes.append(f"The model is judged without the scale on {scaled[0]!r}.")
    return Report(outcomes, level, (converged, *findings), tuple(notes), plotted)


def _prior(problem: Problem, found: Conflict, residuals: Residuals | None, share: float) -> Finding:
    firsts = EProcess(np.zeros(1)) if residuals is None else residuals.first_sights()
    p = min(1.0, found.p / 0.8, firsts.p / 0.2)
    if p > share:
        return Finding("prior", "ok", "The data do not conflict with the prior.", "", p)
    if found.p / 0.8 > share:
        way = "above" if firsts.upward else "below"
        message = f"The prior conflicts with the data: first outcomes lie {way} its predictions."
        suggestion = "Move the prior towards the data, or give it a common level that is learnt."
        return Finding("prior", "problem", message, suggestion, p, {"way": way})
    what = found.site if found.element is None else element_name(problem, found.site, found.element)
    where = "further out than" if found.way == "around" else f"well {found.way} where"
    message = f"The prior conflicts with the data: they put {what} {where} the prior expects."
    suggestion = f"Widen the prior of {found.site}"
    if found.way != "around":
        suggestion += f", or move it {'up' if found.way == 'above' else 'down'}"
    if found.element is None:
        suggestion += ", or make it hierarchical, so that its level and spread are learnt"
    details = {"parameter": what, "way": found.way}
    return Finding("prior", "problem", message, suggestion + ".", p, details)


def _mean(problem: Problem, means: Means, share: float) -> Finding:
    if means.p > share:
        return Finding("mean", "ok", "The mean fits each action and context.", "", means.p)
    # The mean is tested on one fit to the whole log, which an agent that forgets does not rely on.
    if problem.half_life and means.rivals.follows_time and not means.rivals.needs_given:
        return Finding("mean", "ok", "The mean fits, but for changes over time.")
    by, where, above, element = means.misfit()
    way = "above" if above else "below"
    what = "outcomes" if element is None else f"values of {_outcome_name(problem, element)}"
    message = f"Wrong mean: {f'where {where}, ' * bool(where)}{what} lie {way} their predictions."
    if "context" in by:
        advice = "Give the mean a term for that context, such as a category or a curve"
        advice += ", that differs by action" * ("action" in by)
    elif "prediction" in by:
        advice = "Try another link from the parameters to the mean, or add curves and interactions"
    elif by or element is not None:
        advice = "Give each arm or edge an effect of its own, or a more flexible curve"
    else:
        advice = "Give the mean an intercept"
    advice += ". If it has that already, widen the prior."
    details = {"by": by, "where": where, "way": way}
    return Finding("mean", "problem", message, advice, means.p, details)


def _outcome_name(problem: Problem, flat: int) -> str:
    model = problem.traced
    for name in model.outcomes:
        if flat < model.size([name]):
            break
        flat -= model.size([name])
    if model.edgewise(name):
        return f"{name}[{action_names(problem)[flat]}]"
    with problem.precision():
        return element_name(problem, name, flat)


def _residuals(
    problem: Problem, residuals: Residuals, bets: dict[str, EProcess], share: float
) -> list[Finding]:
    def finding(name: str, fine: str, wrong: str, advice: str, **details: Any) -> Finding:
        if bets[name].p > share:
            return Finding(name, "ok", fine, "", bets[name].p)
        return Finding(name, "problem", wrong, advice, bets[name].p, details)

    model, wider, spread = problem.traced, bets["dispersion"].upward, residuals.spread
    # Ranks cannot say how far beyond all of its predictions an outcome lies.
    size = f"{spread:.2f}" if spread < 3 else "over 3"
    counts = all(model.sites[name].dtype.kind != "f" for name in model.outcomes)
    widen = "Raise the noise scale, or give it a prior so that it is learnt."
    if counts:
        widen = (
            "Let the rate vary between rounds: NegativeBinomial2 for Poisson, BetaBinomial for "
            "Binomial, or a site under bb.per_round(). Add any context that is missing."
        )
    narrow = "Lower the noise, or give its scale a prior so that it is learnt."
    if counts:
        narrow = "Use a law with less variance, such as Binomial for Poisson, or loosen the prior."
    heavy = "Use StudentT noise, or a mixture with a wide component for outliers."
    if counts:
        heavy = "Use a mixture, such as a zero-inflated or negative binomial count."
    if all(model.sites[name].family in BINARY for name in model.outcomes):
        widen = narrow = heavy = (
            "An outcome of 0 or 1 has no scatter of its own, so the predicted chances may be off. "
            "Loosen the prior, or add any context that is missing."
        )
    typical = f" A typical residual is {size} times its predicted size." * bool(
        wider == (spread > 1)
    )
    dispersion = finding(
        "dispersion",
        "Outcomes scatter about as widely as predicted.",
        f"{'Over' if wider else 'Under'}dispersion: outcomes scatter {'more' if wider else 'less'} "
        f"than predicted.{typical}",
        widen if wider else narrow,
        spread=spread,
        wider=wider,
    )

    far, explained = residuals.extremes()
    tails = finding(
        "tails",
        "Extreme outcomes are no more common than the scatter explains.",
        f"Heavy tails: {far:,} values lay beyond all their predictions, where the scatter of the "
        f"rest would explain about {explained:,.0f}.",
        heavy,
        extremes=far,
        explained=float(explained),
    )
    # A wrong scale wins these bets too. It is a matter of tails only if no scale would do.
    if dispersion.status == "problem" and not residuals.beyond_any_scale():
        tails = Finding("tails", "ok", "No heavy tails, beyond what the wrong scatter explains.")

    since = int(residuals.ranks.rows[bets["drift"].since])
    drift = finding(
        "drift",
        "No sign that the parameters changed over time.",
        f"Drift: from about outcome {since:,}, results keep to one side of their predictions.",
        f"Forget old outcomes{' sooner' if problem.half_life else ''} with bb.Problem(..., "
        "half_life=), or give the model what changed as a context.",
        since=since,
    )

    if "correlation" not in bets:
        alone = Finding("correlation", "skipped", "Each round has one value.")
        return [dispersion, tails, drift, alone]
    real, predicted = residuals.correlation()
    what = "edges" if any(map(model.edgewise, model.outcomes)) else "values"
    correlation = finding(
        "correlation",
        f"The {what} of a round are about as correlated as predicted.",
        f"Correlation: the residuals of a round's {what} have a mean correlation of {real:.2f}, "
        f"where the model predicts {round(predicted, 2) + 0.0:.2f}.",
        "Add a factor that they share, such as the weather, under bb.per_round()."
        if bets["correlation"].upward
        else "Weaken what they share under bb.per_round(), or use a joint distribution.",
        observed=real,
        predicted=predicted,
    )
    return [dispersion, tails, drift, correlation]


def _attributed(findings: list[Finding], means: Means, outcomes: int) -> list[Finding]:
    """Mark the alarms that another may have caused, so that the likelier cause is mended first."""
    found = {finding.name: finding for finding in findings if finding.status == "problem"}
    causes: dict[str, str] = {}
    if "mean" in found and len(found) > 1:
        drifts = "drift" in found and means.rivals.needs_time
        if drifts and not means.rivals.needs_given:
            causes["mean"] = "Drift alone can cause this"
        else:
            effects = ["tails", "correlation", *["drift"] * (not drifts)]
            effects += ["dispersion"] * ("dispersion" in found and means.explains_scatter())
            causes = {n: "A wrong mean alone can cause this" for n in effects if n in found}
    found = {name: finding for name, finding in found.items() if name not in causes}
    if "dispersion" in found and (spread := found["dispersion"].details["spread"]) < 1.25:
        if "correlation" in found and spread > 0.8:
            causes["dispersion"] = "Correlation alone can cause this"
        if "tails" in found:
            causes["dispersion"] = "Heavy tails alone can cause this"
    if "drift" in found:
        p = {name: finding.p_value or 0.0 for name, finding in found.items()}
        weaker = [name for name in ("dispersion", "tails") if p.get(name, -1) >= p["drift"]]
        causes |= dict.fromkeys(weaker, "Drift alone can cause this")
        if "tails" in found and "tails" not in weaker:
            causes["drift"] = "Outliers that mislead the posterior can cause this"
    # A wrong prior misleads from the start, and less as the data grow.
    late = "drift" in found and found["drift"].details["since"] > max(outcomes / 4, _SHORT / 4)
    if late and "drift" not in causes:
        causes["prior"] = "Drift alone can cause this"
    elif "prior" in found:
        causes |= dict.fromkeys(("dispersion", "drift"), "A wrong prior alone can cause this")
    return [
        replace(x, status="unclear", suggestion=f"{causes[x.name]}. Mend that, and check again.")
        if x.status == "problem" and x.name in causes
        else x
        for x in findings
    ]
