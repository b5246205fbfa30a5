"""Symbolic numbers in a normal form, with bounds: sums of products of powers of atoms.

Equal normal forms are equal functions, wherever both are defined. The converse can fail, which
costs a proof but cannot make a false one. *Variables* are the atoms that a proof is about.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from weakref import WeakValueDictionary

import numpy as np

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
CURVED = 2
"""The degree of whatever is neither free of the variables (0) nor affine in them (1)."""

_MOST_TERMS = 256
_ROUNDING = 1e-13
_atoms: "WeakValueDictionary[Hashable, Atom]" = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Atom:
    """An input, or an operation that is not looked into."""

    name: Hashable
    arguments: tuple["Sum", ...]
    bounds: Bounds
    variables: frozenset[int]
    degree: int


Product = frozenset[tuple[Atom, float]]


class Sum:
    """Products of powers of atoms, each with a coefficient that is not 0."""

    def __init__(self, terms: dict[Product, float]) -> None:
        self.terms = terms

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal sums, up to rounding."""
        return frozenset((product, float(f"{c:.12e}")) for product, c in self.terms.items())

    @cached_property
    def variables(self) -> frozenset[int]:
        """The variables that it may depend on."""
        return frozenset().union(*map(variables_of, self.terms))

    @property
    def degree(self) -> int:
        """0, 1 or `CURVED`."""
        return max(map(degree_of, self.terms), default=0)

    @property
    def constant(self) -> float | None:
        """The value, if it is a known number."""
        return None if any(self.terms) else self.terms.get(frozenset(), 0.0)

    @cached_property
    def bounds(self) -> Bounds:
        """An interval that holds every value."""
        each = [
            reduce(_times, (_power(a.bounds, p) for a, p in product), (c, c))
            for product, c in self.terms.items()
        ]
        return sum(low for low, _ in each), sum(high for _, high in each)

    def __add__(self, other: "Sum") -> "Sum":
        return total([self, other])

    def __neg__(self) -> "Sum":
        return Sum({product: -c for product, c in self.terms.items()})

    def __sub__(self, other: "Sum") -> "Sum":
        return self + -other

    def __mul__(self, other: "Sum") -> "Sum":
        free, rest = sorted((self, other), key=lambda x: bool(x.variables))
        if min(len(free.terms), len(rest.terms)) > 1:
            if free.variables:  # Kept whole, so that a later division can cancel them.
                free, rest = _factored(free), _factored(rest)
            elif len(free.terms) * len(rest.terms) > _MOST_TERMS:
                free = _factored(free)
        return multiplied_out(free, rest)

    def __pow__(self, power: float) -> "Sum":
        if power in (0, 1):
            return self if power else ONE
        if not self.terms:
            return self if power > 0 else number(math.inf)
        [(product, c)] = _factored(self).terms.items()
        signed = [p for a, p in product if a.bounds[0] < 0]
        if power % 1 and (c < 0 or signed not in ([], [1], [-1])):  # sqrt(x²) is not x.
            return _raised(_whole(self), power)
        with np.errstate(all="ignore"):
            scale = number(np.float64(c) ** power)
        return scale * Sum({_merged((a, p * power) for a, p in product): 1.0})


ZERO, ONE = Sum({}), Sum({frozenset(): 1.0})


def number(value: float) -> Sum:
    """A known number."""
    value = float(value)
    if math.isfinite(value):
        return Sum({frozenset(): value}) if value else ZERO
    return atom(object(), (), UNBOUNDED if math.isnan(value) else (value, value))


def symbol(bounds: Bounds = UNBOUNDED, variable: int | None = None) -> Sum:
    """A new input."""
    if bounds[0] == bounds[1]:
        return number(bounds[0])
    used = frozenset(() if variable is None else [variable])
    return _raised(Atom("input", (), bounds, used, len(used)), 1)


def atom(
    name: Hashable, arguments: Iterable[Sum], bounds: Bounds = UNBOUNDED, degree: int = CURVED
) -> Sum:
    """An operation's result. `degree` holds if any argument depends on a variable."""
    arguments = tuple(arguments)
    key = name, tuple(x.key for x in arguments)
    if (found := _atoms.get(key)) is None:
        used = frozenset().union(*(x.variables for x in arguments))
        found = Atom(name, arguments, bounds, used, degree if used else 0)
        _atoms[key] = found
    return _raised(found, 1)


def total(sums: Iterable[Sum]) -> Sum:
    """The sum of many."""
    terms: dict[Product, float] = {}
    for one in sums:
        for product, c in one.terms.items():
            terms[product] = terms.get(product, 0.0) + c
            if abs(terms[product]) <= _ROUNDING * abs(c):
                del terms[product]
    return Sum(terms)


def multiplied_out(a: Sum, b: Sum) -> Sum:
    """Each term of one times each term of the other."""
    pairs = itertools.product(a.terms.items(), b.terms.items())
    return total(Sum({_merged([*p, *q]) if p and q else p or q: c * d}) for (p, c), (q, d) in pairs)


def expanded(x: Sum) -> Sum:
    """With small whole powers of sums multiplied out, so that their terms can cancel."""

    def term(product: Product, c: float) -> Sum:
        result = number(c)
        for a, p in product:
            parts = [_raised(a, p)]
            if a.name == "sum" and a.variables and p in (1, 2, 3):
                inner = expanded(a.arguments[0])
                if len(result.terms) * len(inner.terms) ** p <= _MOST_TERMS**2:
                    parts = [inner] * int(p)
            result = reduce(multiplied_out, parts, result)
        return result

    return total(itertools.starmap(term, x.terms.items()))


def exp(x: Sum) -> Sum:
    """The product of the terms' exponentials."""
    result = ONE
    for product, c in x.terms.items():
        term = Sum({product: 1.0})
        if (inner := only_atom(term)) and inner.name == "log":
            result *= inner.arguments[0] ** c
        elif not product and abs(c) < 500:
            result *= number(math.exp(c))
        else:
            result *= rising("exp", np.exp, term) ** c
    return result


def log(x: Sum) -> Sum:
    """The logarithm, with any exponential factors taken out."""
    if len(x.terms) != 1:
        return rising("log", np.log, x)
    [(product, c)] = x.terms.items()
    taken = {(a, p) for a, p in product if a.name == "exp"}
    rest = rising("log", np.log, Sum({product - taken: c}))
    return total([rest, *(number(p) * a.arguments[0] for a, p in taken)])


def rising(name: str, function: Callable[..., np.ndarray], x: Sum) -> Sum:
    """A function that never falls."""
    with np.errstate(all="ignore"):
        low, high = function(np.array(x.bounds, float))
    if low == high:
        return number(low)
    return atom(
        name, [x], (-math.inf if np.isnan(low) else low, math.inf if np.isnan(high) else high)
    )


def only_atom(x: Sum) -> Atom | None:
    """The atom, if `x` is nothing else."""
    factors = [(a, p, c) for product, c in x.terms.items() for a, p in product]
    alone = len(x.terms) == len(factors) == 1 and factors[0][1:] == (1, 1)
    return factors[0][0] if alone else None


def as_variable(product: Product) -> int | None:
    """The variable, if the product is nothing else."""
    alone = only_atom(Sum({product: 1.0}))
    return min(alone.variables, default=None) if alone and alone.name == "input" else None


def variables_of(product: Product) -> frozenset[int]:
    """The variables that a product may depend on."""
    return frozenset().union(*(a.variables for a, _ in product))


def degree_of(product: Product) -> int:
    """0, 1 or `CURVED`."""
    return min(sum(a.degree * (1 if p == 1 else CURVED) for a, p in product), CURVED)


def _raised(a: Atom, power: float) -> Sum:
    return Sum({frozenset([(a, power)]): 1.0})


def _merged(factors: Iterable[tuple[Atom, float]]) -> Product:
    powers: dict[Atom, float] = {}
    for a, p in factors:
        powers[a] = round(powers.get(a, 0) + p, 12)
    return frozenset((a, p) for a, p in powers.items() if p)


def _whole(x: Sum) -> Atom:
    [[(found, _)]] = atom("sum", [x], x.bounds, x.degree).terms
    return found


def _factored(x: Sum) -> Sum:
    """One term, in which the multiples of a sum share an atom."""
    if len(x.terms) == 1:
        return x
    common, size = frozenset.intersection(*x.terms), max(map(abs, x.terms.values()))
    rest = Sum({product - common: c / size for product, c in x.terms.items()})
    return Sum({_merged([*common, (_whole(rest), 1)]): size})


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _power(bounds: Bounds, power: float) -> Bounds:
    low, high = bounds
    if power == 1:
        return bounds
    if power % 1:
        low, high = max(low, 0), max(high, 0)
    elif power % 2 == 0:
        low, high = max(low, -high, 0), max(-low, high)
    elif power < 0 and low < 0 <= high:
        return UNBOUNDED
    with np.errstate(all="ignore"):
        ends = (np.array([low, high], float) + 0.0) ** power
    return float(ends.min()), float(ends.max())
