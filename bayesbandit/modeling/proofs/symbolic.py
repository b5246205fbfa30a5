"""Run a jaxpr on symbolic numbers, element by element.

Arrays are NumPy's: numeric where every element is known, and otherwise of `Sum` objects. An
operation with no rule here gives atoms that may depend on all of its operands.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from scipy import special

from bayesbandit.modeling.jaxprs import MOVES, bind, body_of, evaluate
from bayesbandit.modeling.proofs import algebra
from bayesbandit.modeling.proofs.algebra import CURVED, ONE, ZERO, Bounds, Sum, atom, number, total

RISING = {
    "logistic": special.expit,
    "tanh": np.tanh,
    "erf": special.erf,
    "atan": np.arctan,
    "floor": np.floor,
    "ceil": np.ceil,
    "sign": np.sign,
}
_LOGIC: dict[str, Callable[..., Sum]] = {
    "and": operator.mul,
    "or": lambda a, b: a + b - a * b,
    "not": lambda a: ONE - a,
}
_OTHER_ELEMENTWISE = frozenset(
    """acos acosh asin asinh atan2 atanh bessel_i0e bessel_i1e cbrt convert_element_type cos cosh
    digamma div erf_inv erfc igamma igammac is_finite lgamma nextafter regularized_incomplete_beta
    rem round sin sinh tan""".split()
)
_LINEAR_IN = {"conv_general_dilated": (0, 1), "triangular_solve": (1,)}
"""Operations that are not looked into, but are linear in each of these operands."""
_SCATTERS = ("scatter", *(f"scatter-{how}" for how in ("add", "sub", "mul", "min", "max")))
_MOST_FREE_WORK = 20_000
"""Larger operations that no variable enters are not looked into."""
_MOST_FACTORS = 6
_SOLVED = 1e-7
"""The share of their range to within which solvers find bounds."""


class Interpreter:
    """`extent` bounds a sum on the feasible set, and is asked only where intervals fall short.

    With `distinct`, no two variables are equal.
    """

    def __init__(
        self, extent: Callable[[Sum], Bounds] = lambda x: x.bounds, distinct: bool = False
    ) -> None:
        self._extent, self._distinct = extent, distinct
        self.switched = False
        """Whether a comparison of variables was settled, so that slopes may change at an edge."""
        self.relied = False
        """Whether the result rests on `distinct`."""
        self._rules: dict[str, Callable[..., Sum]] = {
            "add": operator.add,
            "add_any": operator.add,
            "sub": operator.sub,
            "neg": operator.neg,
            "mul": operator.mul,
            "stop_gradient": lambda x: atom("held", [x], x.bounds),
            "square": lambda x: x**2,
            "sqrt": lambda x: x**0.5,
            "rsqrt": lambda x: x**-0.5,
            "pow": lambda x, p: (
                algebra.exp(p * algebra.log(x)) if p.constant is None else x**p.constant
            ),
            "exp": algebra.exp,
            "exp2": lambda x: algebra.exp(x * number(math.log(2))),
            "expm1": lambda x: algebra.exp(x) - ONE,
            "log": algebra.log,
            "log1p": lambda x: algebra.log(x + ONE),
            "max": self._larger,
            "min": self._smaller,
            "abs": self._absolute,
            "clamp": lambda low, x, high: self._smaller(self._larger(x, low), high),
            "ge": lambda a, b: self._at_least(a, b),
            "le": lambda a, b: self._at_least(b, a),
            "lt": lambda a, b: ONE - self._at_least(a, b),
            "gt": lambda a, b: ONE - self._at_least(b, a),
            "eq": self._equal,
            "ne": lambda a, b: ONE - self._equal(a, b),
            "select_n": self._select,
            **{name: partial(algebra.rising, name, function) for name, function in RISING.items()},
        }

    def run(self, closed: Any, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of a closed jaxpr."""
        return evaluate(closed, inputs, self._step)

    def _step(self, eqn: Any, operands: list[Any]) -> list[Any]:
        if not any(map(_is_symbolic, operands)):
            return bind(eqn, operands)
        if body := body_of(eqn):
            return self.run(body, operands)
        free = not any(x.variables for array in filter(_is_symbolic, operands) for x in array.flat)
        result = None
        if not (free and _work(eqn) > _MOST_FREE_WORK):
            result = self._structured(eqn, operands)
        return result or _opaque(eqn, operands)

    def _structured(self, eqn: Any, operands: list[Any]) -> list[Any] | None:
        name, params = eqn.primitive.name, eqn.params
        if any(jax.dtypes.issubdtype(v.aval.dtype, jax.dtypes.extended) for v in eqn.invars):
            return None
        if rule := self._elementwise(eqn):
            return [_each(rule, *operands)]
        if name in MOVES and not any(map(_is_symbolic, _indices(eqn, operands))):
            return _moved(eqn, operands)
        if name in ("gather", "dynamic_slice"):
            return [_taken(eqn, operands)]
        if name in _SCATTERS:
            return self._scattered(eqn, operands)
        if name == "dot_general":
            return [_contracted(params["dimension_numbers"], *map(lifted, operands))]
        if name == "cumsum":
            flip = partial(np.flip, axis=params["axis"]) if params["reverse"] else np.asarray
            return [flip(np.add.accumulate(flip(operands[0]), params["axis"]))]
        if name == "scan" and params["length"]:
            return self._scanned(params, operands)
        if name == "cond":
            branches = [self.run(branch, operands[1:]) for branch in params["branches"]]
            return [_each(self._select, operands[0], *x) for x in zip(*branches, strict=True)]
        reductions: dict[str, Callable[[Any], Sum]] = {
            "reduce_sum": total,
            "reduce_prod": _product,
            "reduce_max": partial(reduce, self._larger),
            "reduce_min": partial(reduce, self._smaller),
            "reduce_or": self._any,
            "reduce_and": lambda x: self._at_least(total(x), number(len(x))),
        }
        if name in reductions and operands[0].size:
            axes, shape = params["axes"], eqn.outvars[0].aval.shape
            rows = np.moveaxis(operands[0], axes, range(-len(axes), 0))
            return [_array(map(reductions[name], rows.reshape(math.prod(shape), -1)), shape)]
        return None

    def _elementwise(self, eqn: Any) -> Callable[..., Sum] | None:
        name, before, after = (
            eqn.primitive.name,
            eqn.invars[0].aval.dtype,
            eqn.outvars[0].aval.dtype,
        )
        if name == "convert_element_type":
            if after.kind == "b":
                return lambda x: ONE - self._equal(x, ZERO)
            if before.kind == "b" or (after.itemsize >= 4 and after.kind in (before.kind, "f")):
                return lambda x: x
        elif after.kind != "b" and after.itemsize < 4:  # Such arithmetic wraps round or is coarse.
            return None
        elif before.kind == "b" and name in _LOGIC:
            return _LOGIC[name]
        elif name == "div" and after.kind == "f":
            return self._quotient
        elif name == "integer_pow":
            return lambda x: x ** eqn.params["y"]
        if name in _OTHER_ELEMENTWISE:
            return lambda *x: atom((name, str(after), repr(eqn.params)), x)
        return self._rules.get(name)

    def _side(self, gap: Sum, slack: float) -> tuple[bool, bool, bool]:
        """Whether `gap` is proved ≥ 0, ≤ 0 and < 0, forgiving a share `slack` of its range."""
        low, high = gap.bounds
        if low < 0 <= high and gap.variables:
            low, high = self._extent(gap)
        width = _width(low, high)
        found = low >= -slack * width, high <= slack * width, high < -_SOLVED * width
        self.switched |= any(found) and bool(gap.variables)
        return found

    def _larger(self, a: Sum, b: Sum) -> Sum:
        above, below, _ = self._side(a - b, _SOLVED)
        if above or below:
            return a if above else b
        (low, high), (least, most) = a.bounds, b.bounds
        ordered = sorted((a, b), key=lambda x: hash(x.key))
        return atom("max", ordered, (max(low, least), max(high, most)))

    def _smaller(self, a: Sum, b: Sum) -> Sum:
        return -self._larger(-a, -b)

    def _absolute(self, x: Sum) -> Sum:
        larger = self._larger(x, -x)
        return larger if larger.bounds[0] >= 0 or larger.degree < CURVED else (x**2) ** 0.5

    def _at_least(self, a: Sum, b: Sum) -> Sum:
        above, _, below = self._side(a - b, 1e-12)
        return ONE if above else ZERO if below else atom("≥ 0", [a - b], (0, 1))

    def _equal(self, a: Sum, b: Sum) -> Sum:
        low, high = (a - b).bounds
        if max(low, -high) > _SOLVED * _width(low, high):
            return ZERO
        return ONE if low == high == 0 else atom("= 0", [a - b], (0, 1))

    def _quotient(self, a: Sum, b: Sum) -> Sum:
        """A divisor may be constant on the feasible set, as the sum of some shares is."""
        if (result := a * b**-1).degree == CURVED and b.degree == 1:
            low, high = self._extent(b)
            if high - low <= _SOLVED * min(abs(low), abs(high)) < math.inf:
                return a * number(high) ** -1
        return result

    def _any(self, x: Sequence[Sum]) -> Sum:
        """Of distinct variables, at most one can equal a given number."""
        tests = [test for test in map(algebra.only_atom, x) if test and test.name == "= 0"]
        gaps = [test.arguments[0] for test in tests]
        shapes = {frozenset((len(p), c) for p, c in gap.terms.items()) for gap in gaps}
        plain = all(algebra.as_variable(p) is not None for gap in gaps for p in gap.terms if p)
        apart = len({gap.variables for gap in gaps if len(gap.variables) == 1}) == len(x)
        exclusive = self._distinct and plain and apart and len(shapes) == 1
        self.relied |= exclusive
        return total(x) if exclusive else self._at_least(total(x), ONE)

    def _select(self, which: Sum, *cases: Sum) -> Sum:
        if which.constant is not None:
            return cases[int(which.constant)]
        if len(cases) > 2:
            return total(self._equal(which, number(i)) * case for i, case in enumerate(cases))
        known = [case.constant is not None for case in cases]
        if any(known) or (not which.variables and any(case.variables for case in cases)):
            return total(map(algebra.multiplied_out, (ONE - which, which), cases))
        return atom("select", [which, *cases], _hull(cases))

    def _scanned(self, params: Any, operands: list[Any]) -> list[Any]:
        fixed, carried = params["num_consts"], params["num_carry"]
        carry, rows = operands[fixed : fixed + carried], []
        direction = slice(None, None, -1 if params["reverse"] else 1)
        for step in range(params["length"])[direction]:
            sliced = [x[step, ...] for x in operands[fixed + carried :]]
            outputs = self.run(params["jaxpr"], [*operands[:fixed], *carry, *sliced])
            carry = outputs[:carried]
            rows.append([*map(lifted, outputs[carried:])])
        return [*carry, *map(np.stack, zip(*rows[direction], strict=True))]

    def _scattered(self, eqn: Any, operands: list[Any]) -> list[Any] | None:
        """Updates at known places, and single numbers at any places of a vector."""
        base, places, updates = map(lifted, operands)
        how, result = eqn.primitive.name.removeprefix("scatter-"), base.copy()
        combine = self._rules.get(how, lambda old, new: new)
        if not _is_symbolic(operands[1]):
            # The transpose of an addition says where each update goes.
            numbers, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
            zeros = jax.numpy.zeros(base.shape)
            add = partial(
                jax.lax.scatter_add, zeros, operands[1], dimension_numbers=numbers, mode=mode
            )
            back = jax.vjp(add, np.zeros(updates.shape, zeros.dtype))[1]
            (targets,) = back(1 + np.arange(base.size, dtype=zeros.dtype).reshape(base.shape))
            for target, update in zip(np.ravel(targets).astype(int), updates.flat, strict=True):
                if target:
                    result.flat[target - 1] = combine(result.flat[target - 1], update)
            return [result]
        if base.ndim != 1 or places.size != updates.size:
            return None
        inputs = {getattr(algebra.only_atom(x), "name", None) for x in places.flat}
        apart = self._distinct and inputs == {"input"}
        apart &= len({x.variables for x in places.flat if x.variables}) == places.size
        self.relied |= apart
        for place, update in zip(places.flat, updates.flat, strict=True):
            for i, old in enumerate(base if apart else result):
                result[i] += self._equal(place, number(i)) * (combine(old, update) - old)
        return [result]


def lifted(array: Any) -> np.ndarray:
    """An array of sums."""
    if _is_symbolic(array):
        return array
    return _array(map(number, np.asarray(array, float).flat), np.shape(array))


def symbols(shape: tuple[int, ...], low: Any = -np.inf, high: Any = np.inf) -> np.ndarray:
    """An array of new inputs that are not variables."""
    ends = (np.broadcast_to(np.asarray(end, float), shape).ravel().tolist() for end in (low, high))
    return _array(map(algebra.symbol, zip(*ends, strict=True)), shape)


def _array(elements: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(elements, object).reshape(shape)


def _is_symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _each(rule: Callable[..., Sum], *operands: Any) -> np.ndarray:
    arrays = np.broadcast_arrays(*map(lifted, operands))
    return _array(map(rule, *(x.flat for x in arrays)), arrays[0].shape)


def _width(low: float, high: float) -> float:
    return high - low if math.isfinite(high - low) else 0


def _hull(sums: Any) -> Bounds:
    return min(x.bounds[0] for x in sums), max(x.bounds[1] for x in sums)


def _work(eqn: Any) -> float:
    size = max(var.aval.size for var in [*eqn.invars, *eqn.outvars])
    if eqn.primitive.name == "dot_general":
        return math.sqrt(math.prod(var.aval.size for var in [*eqn.invars, *eqn.outvars]))
    return 0 if eqn.primitive.name in MOVES else size * 50 * eqn.params.get("length", 0) or size


def _product(factors: Sequence[Sum]) -> Sum:
    if len(factors) <= _MOST_FACTORS:
        return reduce(operator.mul, factors)
    return atom("product", sorted(factors, key=lambda x: hash(x.key)))


def _opaque(eqn: Any, operands: list[Any]) -> list[np.ndarray]:
    # Known operands are the same in each pass through an equation, unless it is in a loop or call.
    known = [hash(np.asarray(x).tobytes()) for x in operands if _is_numeric(x)]
    parts = [x for array in filter(_is_symbolic, operands) for x in array.flat]
    whole, degree = atom((id(eqn), *known), parts), CURVED
    if linear_in := _LINEAR_IN.get(eqn.primitive.name):
        degrees = [max(x.degree for x in lifted(array).flat) for array in operands]
        degree = min(
            sum(d * (1 if i in linear_in else CURVED) for i, d in enumerate(degrees)), CURVED
        )
    return [
        _array((atom((k, i), [whole], degree=degree) for i in range(var.aval.size)), var.aval.shape)
        for k, var in enumerate(eqn.outvars)
    ]


def _is_numeric(array: Any) -> bool:
    dtype = getattr(array, "dtype", np.dtype(float))
    return not _is_symbolic(array) and not jax.dtypes.issubdtype(dtype, jax.dtypes.extended)


def _indices(eqn: Any, operands: list[Any]) -> list[Any]:
    moved = range(len(operands))[MOVES[eqn.primitive.name]]
    return [x for i, x in enumerate(operands) if i not in moved]


def _moved(eqn: Any, operands: list[Any]) -> list[np.ndarray]:
    """Move the elements' numbers, and look the elements up."""
    fill = eqn.params.get("fill_value")
    pool, numbered = [number(math.nan if fill is None else fill)], list(operands)
    for i in range(len(operands))[MOVES[eqn.primitive.name]]:
        array = lifted(operands[i])
        numbered[i] = len(pool) + np.arange(array.size, dtype=np.int32).reshape(array.shape)
        pool += array.flat
    return [_array((pool[i] for i in np.ravel(x)), x.shape) for x in _renumbered(eqn, numbered)]


def _renumbered(eqn: Any, operands: list[Any]) -> list[Any]:
    """Apply a move to whole numbers, with 0 wherever it would fill."""
    fill = {"fill_value": 0} if "fill_value" in eqn.params else {}
    return bind(eqn.replace(params=eqn.params | fill), operands)


def _taken(eqn: Any, operands: list[Any]) -> np.ndarray:
    """Elements at unknown places, each named by the array, the index and the offset from it."""
    source, shape = lifted(operands[0]), eqn.outvars[0].aval.shape
    if eqn.primitive.name == "gather":
        numbers, index = eqn.params["dimension_numbers"], lifted(operands[1])
        spread = np.expand_dims(index, numbers.offset_dims)
        rows, axes = np.broadcast_to(spread, (*shape, index.shape[-1])), numbers.start_index_map
        origin = [np.zeros(index.shape, np.int32)]
    else:
        index = np.stack([*map(lifted, operands[1:])])
        rows, axes = np.broadcast_to(index, (*shape, len(index))), tuple(range(len(index)))
        origin = [np.zeros((), np.int32)] * len(index)
    places = np.arange(source.size, dtype=np.int32).reshape(source.shape)
    [offsets] = _renumbered(eqn, [places, *origin])
    bounds, degree = _hull(source.ravel()), max(x.degree for x in source.flat)
    if (fill := eqn.params.get("fill_value")) is not None and not np.isnan(fill):
        bounds = min(bounds[0], fill), max(bounds[1], fill)
    whole = atom(source.shape, source.flat)
    return _array(
        (
            atom(
                ("element", axes, int(offset)),
                [whole, *row],
                bounds,
                CURVED if any(x.variables for x in row) else degree,
            )
            for offset, row in zip(np.ravel(offsets), rows.reshape(-1, len(axes)), strict=True)
        ),
        shape,
    )


def _contracted(numbers: Any, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    def stacked(x: np.ndarray, summed: Sequence[int], batch: Sequence[int]) -> np.ndarray:
        x = x.transpose(*batch, *(i for i in range(x.ndim) if i not in (*batch, *summed)), *summed)
        return x.reshape(*x.shape[: x.ndim - len(summed)], -1)

    left, right = map(stacked, (left, right), *numbers)
    shared = len(numbers[1][0])
    batch, first, second = left.shape[:shared], left.shape[shared:-1], right.shape[shared:-1]
    elements = (
        total(a * b for a, b in zip(left[k + i], right[k + j], strict=True) if a.terms and b.terms)
        for k in np.ndindex(batch)
        for i in np.ndindex(first)
        for j in np.ndindex(second)
    )
    return _array(elements, batch + first + second)
