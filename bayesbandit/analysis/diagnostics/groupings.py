"""Ways to sort a log's rounds into groups: by action, by context, and by time."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from bayesbandit.actions.encodings import Feature
from bayesbandit.analysis.diagnostics.replay import Fit
from bayesbandit.problem import Problem

_BINS, _PAIRED_BINS = (2, 4, 8, 16, 32), (2, 4)
_LEAST_IN_BIN, _LEAST_IN_CATEGORY = 8, 3
_MOST_VARIABLES = 12


class Variable(NamedTuple):
    """One number of each round."""

    source: str
    """"action", "context", "prediction" or "time"."""
    name: str
    values: np.ndarray
    label: Callable[[Any], str] = "{:.10g}".format

    def splits(self, bins: tuple[int, ...]) -> list["Split"]:
        """Into bins of equal counts, and by value if the values repeat."""
        count, (distinct, codes) = len(self.values), np.unique(self.values, return_inverse=True)
        below = rankdata(self.values, "min").astype(int) - 1
        sizes = [n for n in bins if n < len(distinct) and (n == 2 or n * _LEAST_IN_BIN <= count)]
        found = [below * size // count for size in sizes]
        found += [codes] * (len(distinct) * _LEAST_IN_CATEGORY <= count)
        return [Split(self, codes) for codes in found if codes.any()]


class Split(NamedTuple):
    """A variable, and the group in which it puts each round."""

    variable: Variable
    codes: np.ndarray

    def describe(self, place: int) -> str:
        """The group of one round."""
        _, name, values, label = self.variable
        own = values[self.codes == self.codes[place]]
        if (low := own.min()) == (high := own.max()):
            return f"{name} is {label(low)}"
        digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low))))
        return f"{name} is from {low:.{digits}g} to {high:.{digits}g}"


class Grouping(NamedTuple):
    """Rounds are in one group if they are so in each split. With no split, all are."""

    splits: tuple[Split, ...]
    weight: float = 1.0
    """Its share of the stake. Those of one test add up to at most 1."""

    def codes(self, rounds: np.ndarray) -> np.ndarray:
        """The group of each of some rounds."""
        codes = np.zeros(len(rounds), int)
        for split in self.splits:
            codes = crossed(codes, split.codes[rounds])
        return codes


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes from 0 that are equal where both of these are."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def by_action_and_context(problem: Problem, fit: Fit, scores: np.ndarray) -> list[Grouping]:
    """By each variable and each pair of them, for all arms together and for each.

    Of many variables, only those along which the rounds' `scores` differ most are kept. The others
    forfeit their share of the stake, so that choosing by the data raises no false alarms.
    """
    arms = _arms(problem, fit)
    variables = [v for v in _variables(problem, fit) if np.ptp(v.values)]
    count, rounds = len(variables), np.arange(len(scores))

    def contrast(variable: Variable) -> float:
        tried = [Grouping((*arm, split)) for arm in arms for split in variable.splits((4,))]
        return max((_contrast(scores, x.codes(rounds)) for x in tried), default=0)

    if count > _MOST_VARIABLES:
        variables = sorted(variables, key=contrast)[-_MOST_VARIABLES:]
    choices: list[tuple[list[tuple[Split, ...]], float]] = [([()], 1 / 3)]
    choices += [([(x,) for x in v.splits(_BINS)], 1 / (2 * count)) for v in variables]
    coarse = [v.splits(_PAIRED_BINS)[:2] for v in variables if v.source != "prediction"]
    for first, second in combinations(coarse, 2):
        pairs = [(a, b) for a in first for b in second]
        choices.append(([*pairs[:1], *pairs[1:][-1:]], 1 / (3 * count * (count - 1))))
    return [
        Grouping(arm + splits, weight / (len(options) * len(arms)))
        for options, weight in choices
        for arm in arms
        for splits in options
    ]


def by_time(problem: Problem, fit: Fit) -> list[Grouping]:
    """Into spans of rounds, for all arms together and for each."""
    splits = Variable("time", "the round", np.arange(len(fit.expected))).splits(_BINS)
    return [Grouping((*arm, split)) for arm in _arms(problem, fit) for split in splits]


def _arms(problem: Problem, fit: Fit) -> list[tuple[Split, ...]]:
    """No split, and the split by arm if there is one."""
    arm, encoding = np.asarray(fit.given.action), problem.actions.encoding
    if not encoding.one_arm or not np.ptp(arm):
        return [()]
    return [(), (Split(_variable(*encoding.features(arm)), arm.astype(int)),)]


def _variable(feature: Feature) -> Variable:
    name, values, levels = feature
    if levels is None:
        return Variable("action", name, values.astype(float))
    return Variable("action", name, values, lambda x: levels[int(x)])


def _variables(problem: Problem, fit: Fit) -> Iterator[Variable]:
    model, actions, action = problem.traced, problem.actions, np.asarray(fit.given.action)
    if features := model.contexts.features:
        pairs = zip(features.names, np.asarray(fit.given.context).T, strict=True)
        yield from (Variable("context", f"the feature {name}", x) for name, x in pairs)
    for name, column in {} if features else model.contexts.unpack(fit.given.context).items():
        what = f"the context's {name!r}" if model.contexts.named else "the context"
        yield from _elements("context", what, np.asarray(column))
    one_arm = actions.encoding.one_arm
    if one_arm and len(np.unique(action)) > _LEAST_IN_BIN:
        yield Variable("action", "the arm's index", action)
    if not one_arm and not all(map(model.edgewise, model.outcomes)):
        yield from map(_variable, actions.encoding.features(action))
    if model.contexts or not one_arm or actions.size > _LEAST_IN_BIN:
        yield Variable("prediction", "the predicted mean", np.nan_to_num(fit.expected))


def _elements(source: str, what: str, column: np.ndarray) -> Iterator[Variable]:
    for place in np.ndindex(column.shape[1:]):
        name = f"element {', '.join(map(str, place))} of {what}" if place else what
        yield Variable(source, name, column[(slice(None), *place)].astype(float))


def _contrast(scores: np.ndarray, codes: np.ndarray) -> float:
    """How far the groups' chi-square lies above its mean, in standard deviations."""
    sizes, spread = np.bincount(codes), max(scores.var(), 1e-9)
    square = (np.bincount(codes, scores - scores.mean()) ** 2 / sizes).sum() / spread
    return float((square - len(sizes) + 1) / np.sqrt(2 * len(sizes)))
