"""The value of a fixed policy, by importance weights."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandit.analysis.offline.adaptive import Estimate, by_arm, by_round
from bayesbandit.analysis.offline.intervals import Terms
from bayesbandit.analysis.offline.leakage import refuse_leakage
from bayesbandit.analysis.offline.logs import Log, read_log
from bayesbandit.analysis.offline.rewards import doubly_robust_terms, encode
from bayesbandit.analysis.offline.stores import Settled, agent_target, read_settled
from bayesbandit.analysis.offline.targets import TargetPolicy, not_offered, read_target
from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.core.lazy import pd
from bayesbandit.live.agent import Agent
from bayesbandit.live.posterior import PosteriorView
from bayesbandit.live.tables import Columns, context_columns, read_contexts
from bayesbandit.policies.base import Policy


def evaluate(
    log: Any,
    target: Any,
    *,
    action: str | None = None,
    y: str | None = None,
    propensity: str | None = None,
    context: Columns | None = None,
    trials: str | None = None,
    level: float = 0.95,
    seed: int = 0,
    baseline: Any = None,
    adaptive: bool | None = None,
    name: str | None = None,
) -> "pd.DataFrame":
    """Estimate the mean reward a decision of the policy `target`.

    `log` is a DataFrame or a file. `action`, `y` and `propensity` name its columns: the action
    taken, its reward, and the probability with which it was taken. With `trials`, a row sums up
    that many decisions and `y` counts the successes. `log` may also be a store or an agent, whose
    settled decisions are used, with their rewards and contexts; then no names are needed.

    `target` is one of:

    - a mapping from action to probability, where actions left out have none;
    - a DataFrame of probabilities, with the log's rows and a column for each action;
    - the probability of each row's logged action, or the name of a column that holds it;
    - an agent on arms, as it now stands. One that has learnt from rows of the log is refused.

    The result has the rows `ipw`, `snipw` and `dr`, and the columns `value`, `lower` and `upper`
    (an interval at `level`) and `ess`, the effective sample size. Values and intervals stay within
    the range of the rewards. `dr` cross-fits a ridge regression of the reward on the action and
    the `context` columns, over folds drawn from `seed`.
    Given only the logged actions' probabilities, its model cannot use the action, so it needs right
    propensities as the others do. Poor overlap gives a `BanditWarning`.

    Parameters
    ----------
    baseline
        Another target. The result is then for the value of `target` less that of this one.
    adaptive
        Whether the logging policy learnt from earlier rows, which must then be in order. It is the
        default for stores and agents. `dr` is then adaptively weighted, the other intervals are
        widened to hold its own, and a row `sequence` stays valid however often you look.
    name
        The experiment's name, where the log is a store in PostgreSQL.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    settled, names = read_settled(log, name), (action, y, propensity, context, trials)
    adaptive = settled is not None if adaptive is None else adaptive
    if adaptive and trials is not None:
        raise DataError("Totals do not show the order of the decisions, which adaptive= needs.")
    data, first, columns = _lined_up(log, settled, target, *names)
    targets, features, unseen = [first], encode(data.table, columns), [_unseen(data, first)]
    if baseline is not None:
        try:
            targets.append(_lined_up(log, settled, baseline, *names)[1])
            unseen.append(_unseen(data, targets[1], "baseline"))
        except DataError as error:
            raise DataError(f"With the baseline as the target: {error}") from None
    if baseline is None:
        table, (low, high) = _estimate(data, first, features, level, seed, unseen[0]), data.ends
    else:
        table, high = (
            _difference(data, targets, features, level, seed, sum(unseen)),
            np.ptp(data.ends),
        )
        low = -high
    if adaptive:
        # Weights that follow the propensities would favour some contexts, so there must be none.
        if settled is not None and not columns and (arms := _shares(data, targets)):
            found = by_arm(data, *arms, level)
        else:
            slack = sum(unseen) * np.ptp(data.ends)
            found = by_round(data, targets, features, level)
            found["dr"] = found["dr"]._replace(
                lower=found["dr"].lower - slack, upper=found["dr"].upper + slack
            )
        lower, upper = found["dr"][1:3]
        table = {
            k: x._replace(lower=min(x.lower, lower), upper=max(x.upper, upper))
            for k, x in table.items()
        } | found
    rows = {
        k: [*np.clip([x.value, min(x[:2]), max(x.value, x.upper)], low, high), x.ess]
        for k, x in table.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=[*Estimate._fields]).rename_axis(
        "estimator"
    )


def _lined_up(
    log: Any,
    settled: Settled | None,
    target: Any,
    action: Any,
    y: Any,
    propensity: Any,
    context: Any,
    trials: Any,
) -> tuple[Log, TargetPolicy, list[str]]:
    """The log, the target's probabilities in it, and the columns of its contexts."""
    if isinstance(target, Policy):
        raise DataError(
            f"The target is a policy with no posterior. Give bb.Agent(problem, {target})."
        )
    if isinstance(target, PosteriorView):
        raise DataError("The target is a posterior with no policy. Give its agent.")
    parts, available = context, None
    if settled is not None:
        log, parts, available = settled.frame, settled.contexts, settled.frame.get("available")
        action, y, propensity = action or "action", y or "reward", propensity or "propensity"
        context = settled.columns
        if isinstance(target, str) and target not in log:
            raise DataError(
                f"The log has no column {target!r}. For an arm, give {{{target!r}: 1}}."
            )
        if (unknown := log["propensity"].isna()).any() and propensity == "propensity":
            raise DataError(
                f"Decision {unknown.idxmax()} has no propensity, so it cannot be weighted. It was "
                "made with propensity_draws=0, or on a region."
            )
        if (unknown := log["reward"].isna()).any() and y == "reward":
            raise DataError(
                f"Decision {unknown.idxmax()} has no recorded reward, since the model's reward "
                "does not follow from its outcomes. Name a column of the log with y=."
            )
    if action is None or y is None or propensity is None:
        raise DataError("Name the log's columns with action=, y= and propensity=.")
    if isinstance(target, Agent) and not target.problem.actions.encoding.one_arm:
        raise DataError(
            "An agent as the target needs bb.Arms. Give its probability of each logged action."
        )
    encoder = target.problem.traced.contexts.features if isinstance(target, Agent) else None
    if encoder is not None:
        parts = parts or encoder.needed
    elif isinstance(target, Agent) and (specs := target.problem.traced.contexts.specs):
        if settled is not None:
            parts = {name: x for name, x in settled.contexts.items() if name in specs} or None
        parts = context_columns(target.problem.traced, parts)
    named = context if context is not None else parts
    columns = jax.tree.leaves(named if isinstance(named, str | dict | None) else list(named))
    if y in columns:
        raise DataError(f"The reward {y!r} cannot be a context: it is not known before the action.")
    others = [*columns, target] if isinstance(target, str) else columns
    data = read_log(log, action=action, y=y, propensity=propensity, trials=trials, others=others)
    if isinstance(target, Agent):
        model = target.problem.traced
        if encoder is not None:
            contexts = encoder.encode(log if settled is None else settled.table_for(model))
        else:
            contexts = read_contexts(model, data.table, parts)[0] if model.contexts else None
        chances = agent_target(target, data, contexts, available)
        refuse_leakage(target, data, chances.action, contexts)
    else:
        chances = read_target(target, data)
    if settled is not None:
        chances = replace(chances, not_offered=not_offered(chances, data, settled.offers))
    return data, chances, columns


def _shares(log: Log, targets: list[TargetPolicy]) -> tuple[np.ndarray, np.ndarray] | None:
    """Each arm's net share and each row's arm, if the targets are constant and always on offer.

    What a target gives to arms that were never logged counts as one more arm.
    """
    shares = np.zeros(len(log.labels) + len(targets))
    for place, (target, sign) in enumerate(zip(targets, (1, -1), strict=False)):
        own = np.zeros(len(log.labels))
        own[log.action] = target.logged
        if target.every is None or target.not_offered or np.ptp(target.every, 0).any():
            return None
        shares[: len(own)] += sign * own
        shares[len(own) + place] = sign * sum(target.unseen.values())
    return shares, log.action


def _unseen(log: Log, target: TargetPolicy, role: str = "target") -> float:
    """The share of the target's choices that the log says nothing of. It warns of poor overlap."""
    weight = (target.logged / log.propensity)[log.row]
    if not weight.any():
        examples = ", ".join(map(repr, log.labels[:5]))
        raise DataError(
            f"{log.table.name}: no overlap. The target never takes an action that was logged "
            f"(such as {examples}), so the log says nothing of its value."
        )
    if doubts := _overlap_faults(log, target, weight, _effective_size(log, weight)):
        message = f"Poor overlap between the log and the {role}: {'; '.join(doubts)}."
        warnings.warn(f"{message} The values may be far off.", BanditWarning, 3)
    low, high = log.ends
    if np.ptp(log.y) == 0:
        message = f"Every reward in the log is {log.y[0]:g}, so the intervals take rewards"
        warnings.warn(f"{message} to lie from {low:g} to {high:g}.", BanditWarning, 3)
    unseen = sum(target.unseen.values()) + sum(target.not_offered.values())
    return min(max(unseen, 1 - _mean_weight(log, weight)), 1)


def _effective_size(log: Log, weight: np.ndarray) -> float:
    weight = np.abs(weight) / (np.abs(weight).max() or 1)
    return float((log.count @ weight) ** 2 / (log.count @ weight**2 or 1))


def _estimate(
    log: Log, target: TargetPolicy, features: Any, level: float, seed: int, unseen: float
) -> dict[str, Estimate]:
    weight, (low, high) = (target.logged / log.propensity)[log.row], log.ends
    corners = np.outer([weight.min(), weight.max()], log.ends)
    estimates = {
        "ipw": Terms(weight * log.y, np.ones(len(weight)), log.count, corners.min(), corners.max()),
        "snipw": Terms(log.y, weight, log.count, low, high),
        "dr": doubly_robust_terms(log, target, features, seed),
    }
    ends = {
        name: np.array(terms.interval(level, 1.0 if log.discrete else 0.5))
        for name, terms in estimates.items()
    }
    if unseen:  # Those choices may earn any reward.
        ends["ipw"] += unseen * np.array(log.ends)
        ends["snipw"] = ends["dr"] = (1 - unseen) * ends["snipw"] + unseen * np.array(log.ends)
    ess = _effective_size(log, weight)
    return {name: Estimate(x.mean(), *ends[name], ess) for name, x in estimates.items()}  # type: ignore[call-arg]


def _difference(
    log: Log, targets: list[TargetPolicy], features: Any, level: float, seed: int, unseen: float
) -> dict[str, Estimate]:
    """Both targets are scored on the same rows and folds, so their shared noise cancels."""
    weights, width = (
        np.array([(x.logged / log.propensity)[log.row] for x in targets]),
        np.ptp(log.ends),
    )
    relative = weights / np.average(weights, 1, log.count)[:, None]
    values = np.average(relative * log.y, 1, log.count)[:, None]
    first, second = (doubly_robust_terms(log, x, features, seed) for x in targets)
    estimates = {
        "ipw": (np.subtract(*(weights * log.y)), log.count),
        "snipw": (np.subtract(*(values + relative * (log.y - values))), log.count),
        "dr": (first.value - second.value, first.times),
    }
    net, table = np.subtract(*weights), {}
    for name, (value, count) in estimates.items():
        reach = np.abs(net).max() * width
        terms = Terms(
            value, np.ones(len(value)), count, min(value.min(), -reach), max(value.max(), reach)
        )
        lower, upper = terms.interval(level, 1.0 if log.discrete else 0.5)
        table[name] = Estimate(
            terms.mean(), lower - unseen * width, upper + unseen * width, _effective_size(log, net)
        )
    return table


def _mean_weight(log: Log, weight: np.ndarray) -> float:
    """The weights' mean, or 1 if it is within chance of that.

    It is 1 if the propensities are right and the log can take every action needed.
    """
    mean = np.average(weight, weights=log.count)
    error = np.sqrt(np.average((weight - mean) ** 2, weights=log.count) / (log.count.sum() - 1))
    return float(mean) if abs(mean - 1) > max(4 * error, 1e-4) else 1.0


def _overlap_faults(log: Log, target: TargetPolicy, weight: np.ndarray, ess: float) -> list[str]:
    faults = []
    if target.unseen:
        names = ", ".join(map(repr, list(target.unseen)[:5])) + ", ..." * (len(target.unseen) > 5)
        faults.append(
            f"the target gives probability {sum(target.unseen.values()):.3g} to actions that "
            f"were never logged ({names})"
        )
    if target.not_offered:
        label, share = max(target.not_offered.items(), key=lambda item: item[1])
        faults.append(
            f"in {share:.1%} of decisions the target takes {label!r} though it was not on offer"
        )
    size = log.count.sum()
    if ess < max(min(100, size / 2), min(1000, size / 20)):
        faults.append(f"the effective sample size is {ess:.1f}, of {size:,.0f} decisions")
    if abs((mean := _mean_weight(log, weight)) - 1) > 0.01:
        faults.append(
            f"the weights average {mean:.3g} instead of 1, so the log lacks choices that the "
            "target makes, or the propensities are wrong"
        )
    return faults
