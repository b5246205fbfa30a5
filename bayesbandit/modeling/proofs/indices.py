"""Follow a model's indices through its jaxpr, to see what the arm is used for.

JAX accepts any index and any length, so an arm that is taken for its label, or an array that was
made for other arms, gives numbers and no error.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from bayesbandit.modeling.jaxprs import ELEMENTWISE, bind, body_of
from bayesbandit.modeling.model import ACTION, CONTEXT, ROUND, Model
from bayesbandit.modeling.program import Given, Values

Path = tuple[Hashable, ...]
"""The place of an equation: its number in each enclosing jaxpr, with the name of that jaxpr."""

_SAME_ELEMENTS = "broadcast_in_dim convert_element_type copy reshape slice squeeze unstack".split()
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


@dataclass(frozen=True, eq=False)
class Flow:
    """What is known of an array."""

    sources: frozenset[str] = frozenset()
    """The sites and parts of `Given` that it depends on."""
    magnitude: bool = False
    """Whether an arm's index entered it as a number, and not as a place in an array."""
    by_arm: np.ndarray | None = None
    """If each element is one function of a played arm: that function's value for every arm."""
    columns: tuple["Flow", ...] = ()
    """If it joins indices for several axes: each of them."""
    constant: np.ndarray | None = None
    tables: tuple[np.ndarray, ...] = ()
    """The constants with an entry for each arm that it was made from, element by element."""
    origin: Hashable = field(default_factory=object)
    """Equal for an array and its updated copies."""


class Indexed(NamedTuple):
    """An array being indexed along one axis."""

    array: Flow
    axis: int
    length: int
    by_arm: bool


def numeric_labels(model: Model) -> np.ndarray | None:
    """The arms' labels, if they are numbers that an index could be mistaken for."""
    labels = model.actions.labels
    if not model.actions.encoding.has_arms or labels == range(len(labels)):
        return None
    try:
        numbers = np.array([float(label) for label in labels])  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return None if (numbers == np.arange(len(labels))).all() else numbers


def wrapped_index(eqn: Any, makers: dict[Any, Any]) -> int | None:
    """If this is JAX's `i + n if i < 0 else i`, the place of `i` among the operands."""
    is_where = eqn.params.get("name") == "_where"
    if len(eqn.invars) != 3 or not (is_where or eqn.primitive.name == "select_n"):
        return None
    if any(isinstance(var, Literal) for var in eqn.invars):
        return None
    place = 2 if is_where else 1
    index, test, shift = eqn.invars[place], *(makers.get(eqn.invars[i]) for i in (0, 3 - place))
    if not (test and shift and jnp.issubdtype(index.aval.dtype, np.signedinteger)):
        return None
    shaped = (test.primitive.name, shift.primitive.name) == ("lt", "add")
    shaped = shaped and test.invars[0] is index and shift.invars[0] is index
    return place if shaped and getattr(test.invars[1], "val", None) == 0 else None


class Indexing:
    """How `function(values, given)` uses indices. Its `outputs` have a `Flow` for each array."""

    def __init__(self, model: Model, function: Callable[[Values, Given], Any]) -> None:
        self._arms, self._labels = np.arange(model.actions.size), numeric_labels(model)
        self._data = {ACTION, CONTEXT, *model.outcomes}
        self.strays: dict[Path, int] = {}
        """Where JAX would wrap or clamp an index computed from data, and which operand that is."""
        self.lookups: dict[Path, Indexed] = {}
        values, given = model.zeros(model.drawn), model.example
        self.jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(values, given)
        action = Flow(frozenset([ACTION]))
        if model.actions.encoding.has_arms:
            action = replace(action, magnitude=self._labels is not None, by_arm=self._arms)
        context = jax.tree.map(lambda _: Flow(frozenset([CONTEXT])), given.context)
        inputs = (
            {name: Flow(frozenset([name])) for name in values},
            Given(action, context, Flow(frozenset([ROUND]))),
        )
        flows = self._follow(self.jaxpr, jax.tree.leaves(inputs), ())
        self.outputs = jax.tree.unflatten(jax.tree.structure(shapes), flows)

    def _follow(self, closed: Any, inputs: Sequence[Flow], path: Path) -> list[Flow]:
        jaxpr, makers = getattr(closed, "jaxpr", closed), dict[Any, Any]()
        flows = dict(zip(jaxpr.invars, inputs, strict=True))
        flows.update(
            zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=True)
        )

        def read(var: Any) -> Flow:
            return _constant(var.val) if isinstance(var, Literal) else flows[var]

        for number, eqn in enumerate(jaxpr.eqns):
            operands, here = [*map(read, eqn.invars)], (*path, number)
            if (place := wrapped_index(eqn, makers)) is not None:
                outputs = [index := operands[place]]
                if index.sources & self._data and index.by_arm is not self._arms:
                    self.strays[here] = place
            elif eqn.primitive.name == "cond":
                clamp = None if isinstance(eqn.invars[0], Literal) else makers.get(eqn.invars[0])
                if clamp and clamp.primitive.name == "clamp":  # As `lax.switch` leaves its index.
                    operands[0] = read(clamp.invars[1])
                    self._look_up(here, Flow(), 0, len(eqn.params["branches"]), operands[0])
                    operands[0] = Flow(operands[0].sources)
                    if operands[0].sources & self._data:
                        self.strays[*path, jaxpr.eqns.index(clamp)] = 1
                branches = [
                    self._follow(branch, operands[1:], (*here, i))
                    for i, branch in enumerate(eqn.params["branches"])
                ]
                outputs = [_joined([operands[0], *x]) for x in zip(*branches, strict=True)]
            else:
                outputs = self._step(eqn, operands, here)
            flows.update(zip(eqn.outvars, outputs, strict=True))
            makers.update(dict.fromkeys(eqn.outvars, eqn))
        return [*map(read, jaxpr.outvars)]

    def _step(self, eqn: Any, operands: list[Flow], path: Path) -> list[Flow]:
        name = eqn.primitive.name
        if (body := body_of(eqn)) is not None:
            if eqn.params.get("name") == "_one_hot":
                classes = eqn.outvars[0].aval.size // max(1, eqn.invars[0].aval.size)
                self._look_up(path, Flow(), 0, classes, operands[0])
            return self._follow(body, operands, path)
        if name == "scan":
            return self._loop(eqn.params["jaxpr"], operands, (*path, "jaxpr"))[1]
        if name == "while":
            first, rest = (eqn.params[f"{part}_nconsts"] for part in ("cond", "body"))
            body = eqn.params["body_jaxpr"]
            inputs, outputs = self._loop(body, operands[first:], (*path, "body_jaxpr"))
            inputs = operands[:first] + inputs[rest:]
            more = self._follow(eqn.params["cond_jaxpr"], inputs, (*path, "cond_jaxpr"))
            return [_joined([*x, *more]) for x in zip(outputs, inputs[first:], strict=True)]
        if name == "iota" and eqn.outvars[0].aval.ndim == 1:
            return [_constant(np.arange(eqn.outvars[0].aval.size))]
        if name == "eq":
            self._note_one_hot(path, *operands)
        flow = self._indexed(eqn, operands, path) or self._computed(eqn, operands)
        if name in ELEMENTWISE and eqn.outvars[0].aval.shape == self._arms.shape:
            tables = {id(table): table for x in operands for table in self.tables(x)}
            flow = replace(flow, tables=tuple(tables.values()))
        same = name.startswith("scatter") or name in ("convert_element_type", "copy")
        return [replace(flow, origin=operands[0].origin if same else object()) for _ in eqn.outvars]

    def tables(self, flow: Flow) -> tuple[np.ndarray, ...]:
        """The constants that an array is, or is made from, with an entry for each arm."""
        whole = flow.constant is not None and flow.constant.shape == self._arms.shape
        return (flow.constant,) if whole else flow.tables  # type: ignore[return-value]

    def _note_one_hot(self, path: Path, *pair: Flow) -> None:
        """`arange(n) == arm` picks among n entries. With too few, the last arms are a baseline."""
        for arm, other in (pair, pair[::-1]):
            if arm.by_arm is not self._arms or other.constant is None:
                continue
            length = other.constant.size
            if length > len(self._arms) and (other.constant.ravel() == np.arange(length)).all():
                self._look_up(path, Flow(), 0, length, arm)

    def _loop(self, body: Any, inputs: list[Flow], path: Path) -> tuple[list[Flow], list[Flow]]:
        """Any output may come back as any input of its shape and type."""
        kinds = [[(x.shape, x.dtype) for x in avals] for avals in (body.in_avals, body.out_avals)]
        while True:
            outputs, before = self._follow(body, inputs, path), [*inputs]
            for i, kind in enumerate(kinds[0]):
                back = [x for x, other in zip(outputs, kinds[1], strict=True) if other == kind]
                new, old = _joined([inputs[i], *back]), inputs[i]
                if (new.sources, new.magnitude) != (old.sources, old.magnitude):
                    inputs[i] = new
            if inputs == before:
                return inputs, outputs

    def _indexed(self, eqn: Any, operands: list[Flow], path: Path) -> Flow | None:
        """Note the lookups of an indexing operation. Its indices are places, not magnitudes."""
        name = eqn.primitive.name
        if name not in ("dynamic_slice", "dynamic_update_slice", "gather", "slice") and (
            not name.startswith("scatter")
        ):
            return None
        array, shape, params = operands[0], eqn.invars[0].aval.shape, eqn.params
        if name == "slice":
            for axis, length in enumerate(shape):
                start, limit = params["start_indices"][axis], params["limit_indices"][axis]
                if start > 0 and limit > len(self._arms):
                    self._look_up(path, array, axis, length, Flow())
            return None
        if name == "dynamic_update_slice":
            return replace(_joined(operands), magnitude=_joined(operands[:2]).magnitude)
        if name == "dynamic_slice":
            axes, indices = range(len(shape)), operands[1:]
        else:
            numbers = params["dimension_numbers"]
            axes = numbers.start_index_map if name == "gather" else numbers[2]
            indices = [*operands[1].columns] or [operands[1]] * len(axes)
        sizes = params.get("slice_sizes")
        for axis, index in zip(axes, indices, strict=False):
            if sizes[axis] == 1 if sizes else axis in numbers.inserted_window_dims:
                self._look_up(path, array, axis, shape[axis], index)
            elif not sizes:  # A block of entries is set.
                self._look_up(path, array, axis, shape[axis], Flow())
        if sizes:
            return Flow(_joined(operands).sources, array.magnitude, array.by_arm)
        return replace(_joined(operands), magnitude=_joined(operands[::2]).magnitude)

    def _look_up(self, path: Path, array: Flow, axis: int, length: int, index: Flow) -> None:
        self.lookups[*path, "axis", axis] = Indexed(array, axis, length, index.by_arm is self._arms)

    def _computed(self, eqn: Any, operands: list[Flow]) -> Flow:
        name, flow = eqn.primitive.name, _joined(operands)
        if name in _SAME_ELEMENTS:
            whole = name != "slice" and name != "unstack"
            part = replace(operands[0], constant=None, tables=(), columns=())
            return operands[0] if whole else part
        if name == "select_n" and eqn.invars[0].aval.dtype != bool:  # The first operand is a place.
            return replace(flow, magnitude=_joined(operands[1:]).magnitude)
        if name == "concatenate" and eqn.params["dimension"] == eqn.outvars[0].aval.ndim - 1:
            single = all(var.aval.shape[-1] == 1 for var in eqn.invars)
            return replace(flow, columns=tuple(operands) if single else ())
        if not flow.magnitude:
            return flow
        if name in _COMPARISONS:
            return replace(flow, magnitude=self._compares_magnitude(eqn, operands))
        tables = [x.constant if x.by_arm is None else x.by_arm for x in operands]
        plain = (x.by_arm is not None or getattr(x.constant, "ndim", 1) == 0 for x in operands)
        if name not in ELEMENTWISE or any(x is None for x in tables) or not all(plain):
            return flow
        typed = [
            np.broadcast_to(table, self._arms.shape).astype(var.aval.dtype)  # type: ignore[arg-type]
            for table, var in zip(tables, eqn.invars, strict=True)
        ]
        with jax.ensure_compile_time_eval():
            by_arm = np.asarray(bind(eqn, typed)[0])
        # A formula such as 10 + 5 * arm may give the labels themselves.
        is_label = np.allclose(by_arm, self._labels, rtol=1e-5, atol=0)  # type: ignore[arg-type]
        return Flow(flow.sources) if is_label else replace(flow, by_arm=by_arm)

    def _compares_magnitude(self, eqn: Any, operands: list[Flow]) -> bool:
        """`arm == 0` and `arm % 2 == 1` pick arms out; `arm > 12` and `arm < budget` do not."""
        arm, other = operands if operands[0].magnitude else operands[::-1]
        if other.sources:
            return eqn.primitive.name not in ("eq", "ne")
        if arm.by_arm is not self._arms:
            return not jnp.issubdtype(eqn.invars[0].aval.dtype, np.integer)
        if other.constant is None:
            return False
        strays = np.setdiff1d(other.constant, self._arms)
        return bool(strays.size and (strays.size > 1 or other.constant.size == 1))


def _constant(value: Any) -> Flow:
    if jnp.issubdtype(jnp.result_type(value), jax.dtypes.extended):
        return Flow()
    array = np.asarray(value)
    return Flow(constant=array, origin=(array.shape, hash(array.tobytes())))


def _joined(flows: Iterable[Flow]) -> Flow:
    flows = [*flows]
    return Flow(frozenset().union(*(x.sources for x in flows)), any(x.magnitude for x in flows))
