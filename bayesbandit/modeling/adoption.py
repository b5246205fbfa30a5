"""A regression over many rows, in NumPyro's usual style, as a model of one round."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bayesbandit.core.errors import ModelError
from bayesbandit.core.precision import in_float64
from bayesbandit.data.sparse import SparseRow
from bayesbandit.modeling import flat
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.mistakes import explain
from bayesbandit.modeling.primitives import PER_ROUND
from bayesbandit.modeling.program import innermost
from bayesbandit.modeling.recording import is_outcome
from bayesbandit.numerics.batching import QUICKLY

_ROWS = 5
"""The rows of the trial table. The data axis is the one that has this length, and then length 1."""
_OUTCOME = "the outcome's argument"
_PARTS = dist.Distribution, dist.transforms.Transform, dist.constraints.Constraint


def from_numpyro(
    model: Callable[..., Any], inputs: Callable[..., Mapping[str, Any]], *, outcome: str = "obs"
) -> Callable[..., None]:
    """Turn a regression such as `model(X, y=None)` into a one-round model, for `bb.Problem`.

    The outcome becomes `y`, without the data axis. Latent sites that have that axis are drawn anew
    each round. A model in which one row depends on the others is refused.

    Parameters
    ----------
    inputs
        `inputs(action)` or `inputs(action, context)` gives a dict of one row's arguments, without
        the data axis. A plain `int` or text, such as the number of groups, is passed as it is.
        Bind arrays that are not by row with `functools.partial`.
    outcome
        The name of the observed site.
    """
    if not (callable(model) and callable(inputs)):
        raise ModelError("from_numpyro needs two functions: the model, and inputs(action).")
    parameters = inspect.signature(innermost(model)).parameters.values()
    defaults = {x.name: x.default for x in parameters if "VAR" not in x.kind.name}
    surveys: dict[Any, dict[str, Any]] = {}

    def adopted(*given: Any) -> None:
        if not isinstance(row := inputs(*given), Mapping):
            raise ModelError(f"inputs must give a dict of arguments, not {type(row).__name__}.")
        left = {name: x for name, x in defaults.items() if name not in row}
        if len(missing := [name for name, x in left.items() if x is inspect.Parameter.empty]) > 1:
            raise ModelError(f"inputs gives {[*row]}, and the model also needs {missing}.")
        if any(isinstance(x, SparseRow) for x in row.values()):
            raise ModelError(
                "from_numpyro cannot put hashed words into a table of rows. Write a model of one "
                "round, with `x @ weights`, or leave out text=."
            )
        plain = {k: x for k, x in row.items() if isinstance(x, int | str | None)}
        rows = {name: jnp.asarray(x)[None] for name, x in row.items() if name not in plain}
        call = partial(_call, model, dict.fromkeys(missing) | plain)
        key = in_float64(), *plain.items(), *((k, x.shape, x.dtype) for k, x in rows.items())
        if key not in surveys:
            optional = [name for name, x in left.items() if x is None]
            surveys[key] = _survey(call, rows, outcome, missing or optional)
        with _OneRow(surveys[key], outcome):
            call(rows)

    vars(adopted)["__signature__"] = inspect.signature(inputs)
    adopted.__name__ = getattr(model, "__name__", "model")
    return adopted


def _call(model: Callable[..., Any], fixed: dict[str, Any], rows: dict[str, Any]) -> None:
    try:
        model(**fixed | rows)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{explain(error, innermost(model))} The model sees one row at a time, with None as "
            "its outcome. So a size, such as the number of groups, must be a fixed number."
        ) from error


class _OneRow(Messenger):
    """Takes the data axis off each site, and gives it back to the values that the model sees."""

    def __init__(self, wide: dict[str, Any], outcome: str) -> None:
        super().__init__()
        self._wide, self._outcome = wide, outcome
        self._axes: dict[str, tuple[int, ...]] = {}

    def process_message(self, msg: Any) -> None:
        if (
            msg["type"] not in ("sample", "deterministic")
            or (name := msg["name"]) not in self._wide
        ):
            return
        law, value = self._wide[name]
        if msg["value"] is not None:
            axes = _data_axes(jnp.shape(msg["value"]), value.shape)
            msg["value"] = jnp.squeeze(jnp.asarray(msg["value"]), axes)
        else:
            axes = _data_axes(msg["fn"].shape(msg["kwargs"].get("sample_shape", ())), value.shape)
            if axes and name != self._outcome:
                msg["infer"] = {**msg["infer"], PER_ROUND: True}
        if msg["type"] == "sample":
            msg["fn"] = _without_rows(msg["fn"], law, 0)
            if axes and msg["kwargs"].get("sample_shape"):
                msg["kwargs"] = {**msg["kwargs"], "sample_shape": msg["kwargs"]["sample_shape"][1:]}
            if axes and jnp.shape(msg["scale"] if msg["scale"] is not None else 1)[:1] == (1,):
                msg["scale"] = msg["scale"][0]
            msg["cond_indep_stack"] = [x for x in msg["cond_indep_stack"] if x.size > 1]
        if name == self._outcome:
            msg["name"] = "y"
        elif is_outcome(name):  # Here such a name would mark an outcome.
            msg["name"] = f"_{name}"
        self._axes[msg["name"]] = axes

    def postprocess_message(self, msg: Any) -> None:
        if msg["type"] in ("sample", "deterministic") and self._axes.get(msg["name"]):
            msg["value"] = jnp.expand_dims(msg["value"], self._axes[msg["name"]])


class _Typical(Messenger):
    """Gives each latent site a typical value, or one row of the value that it had before."""

    def __init__(self, wide: dict[str, Any] | None = None, row: int = 0) -> None:
        super().__init__()
        self._wide, self._row, self._rng = wide, row, np.random.default_rng(0)
        self.sites: dict[str, tuple[Any, jax.Array, Any]] = {}
        self.observed: set[str] = set()

    def process_message(self, msg: Any) -> None:
        if msg["type"] not in ("sample", "deterministic"):
            return
        if (value := msg["value"]) is not None:
            self.observed.add(msg["name"])
        else:
            own = msg["fn"] if (proper := flat.stand_in(msg["fn"])) is None else proper
            law = Law.of(own, msg["kwargs"].get("sample_shape", ()))
            value = law.example(self._rng)
            if self._wide is not None and msg["name"] in self._wide:
                value = _row_of(self._wide[msg["name"]][1], law.shape, self._row)
            msg["value"] = value
        self.sites[msg["name"]] = msg.get("fn"), jnp.asarray(value), msg.get("scale")


def _survey(
    call: Callable[..., None], like: dict[str, jax.Array], outcome: str, spare: list[str]
) -> dict[str, Any]:
    """By site, its distribution and value on a table, as shapes. It refuses a mixing of rows.

    One of the `spare` arguments may be the outcome's, and must then do nothing but observe it.
    """
    rng, shapes = np.random.default_rng(0), {}

    def made_up(x: jax.Array) -> np.ndarray:
        shape = _ROWS, *x.shape[1:]
        whole = np.broadcast_to(np.arange(_ROWS) % 2, shape[::-1]).T
        return (rng.uniform(0.2, 0.9, shape) if x.dtype.kind == "f" else whole).astype(x.dtype)

    def run(table: dict[str, Any], typical: _Typical) -> dict[str, Any]:
        with handlers.block(), typical:
            call(table)
        return typical.sites

    def agreement(table: dict[str, jax.Array]) -> dict[str, jax.Array]:
        wide, same = run(table, _Typical()), dict[str, Any]()
        shapes.update({name: (_shapes(law), _shapes(x)) for name, (law, x, _) in wide.items()})
        for row in (0, 1, _ROWS - 1):
            alone = run({k: x[row : row + 1] for k, x in table.items()}, _Typical(wide, row))
            if alone.keys() != wide.keys():
                raise ModelError("The model has a site for each row. Vectorise it, under a plate.")
            if outcome not in wide or wide[outcome][0] is None:
                raise ModelError(
                    f"The model has no sample site {outcome!r}. Give outcome= one of {[*wide]}."
                )
            if len(_data_axes(alone[outcome][1].shape, wide[outcome][1].shape)) != 1:
                raise ModelError(
                    f"{outcome!r} needs one axis over the rows, but on {_ROWS} rows its shape is "
                    f"{wide[outcome][1].shape}. Every argument from inputs gets that axis first."
                )
            for name, own in alone.items():
                for x, whole in zip(*map(jax.tree.leaves, (own, wide[name])), strict=True):
                    part = _row_of(jnp.asarray(whole), jnp.shape(x), row)
                    close = jnp.allclose(x, part, 1e-4, 1e-6, equal_nan=True)
                    same[name] = same.get(name, True) & close
        for argument in spare:
            with suppress(ModelError):  # It is some other argument.
                told = run(table | {argument: wide[outcome][1]}, typical := _Typical(wide))
                if outcome in typical.observed:
                    same[_OUTCOME] = _equal(
                        *({k: x for k, x in y.items() if x[0] is not None} for y in (told, wide))
                    )
        return same

    # The model is being traced, so this is compiled and run apart.
    table = {name: made_up(x) for name, x in like.items()}
    same = jax.jit(agreement, compiler_options=QUICKLY).lower(table).compile()(table)
    if not np.asarray(same.get(_OUTCOME, True)):
        raise ModelError(
            "The model does more with its outcome's argument than pass it as obs=: it transforms "
            "it, masks by it, or uses it in a prior. Report outcomes in the form that is observed, "
            "or write the transform as the distribution, such as LogNormal; leave missing rows out."
        )
    for name in (name for name in shapes if not np.asarray(same[name])):
        raise ModelError(
            f"In a row, {name!r} depends on the other rows or on their number, as it does after "
            "X - X.mean(0) or a cumulative sum. An agent sees one row at a time. Centre and scale "
            "the inputs with fixed numbers, outside the model, or use bb.Features."
        )
    return shapes


def _equal(first: Any, second: Any) -> jax.Array:
    one, other = map(jax.tree.leaves, (first, second))
    if [*map(jnp.shape, one)] != [*map(jnp.shape, other)]:
        return jnp.array(False)
    return jnp.array(
        [jnp.allclose(x, y, equal_nan=True) for x, y in zip(one, other, strict=True)]
    ).all()


def _data_axes(one: tuple[int, ...], wide: tuple[int, ...]) -> tuple[int, ...]:
    if len(one) != len(wide):
        raise ModelError("The model's shapes lose an axis when there is one row, as by squeeze().")
    return tuple(i for i, pair in enumerate(zip(one, wide, strict=True)) if pair[0] != pair[1])


def _row_of(wide: jax.Array, shape: tuple[int, ...], row: int) -> jax.Array:
    axes = _data_axes(shape, wide.shape)
    if any((shape[i], wide.shape[i]) != (1, _ROWS) for i in axes):
        raise ModelError("The model mixes rows: an array's size is not in step with their number.")
    return wide[tuple(slice(row, row + 1) if i in axes else slice(None) for i in range(wide.ndim))]


def _shapes(part: Any) -> Any:
    """A distribution as nested dicts, with only the shapes of its arrays."""
    if isinstance(part, _PARTS):
        return {k: _shapes(x) for k, x in vars(part).items() if k != "_inv"}
    if isinstance(part, list):
        return [*map(_shapes, part)]
    if isinstance(part, jax.Array | np.ndarray):
        return jax.ShapeDtypeStruct(part.shape, part.dtype)
    return part if isinstance(part, tuple) else None


def _without_rows(part: Any, wide: Any, rank: int) -> Any:
    """A distribution of one row, without the data axis. `rank` is that of the batch it is in."""
    if isinstance(part, dist.Distribution):
        axes = _data_axes(
            part.batch_shape + part.event_shape, wide["_batch_shape"] + wide["_event_shape"]
        )
        rank = len(part.batch_shape) * (axes == (0,))
        if type(part) in (dist.ExpandedDistribution, dist.Independent):
            base = _without_rows(part.base_dist, wide["base_dist"], 0)
            shape = [n for i, n in enumerate(part.shape()) if i not in axes]
            events = part.event_dim - sum(i >= len(part.batch_shape) for i in axes)
            # NumPyro may have given the inner arrays the data axis without its length.
            if len(base.shape()) > len(shape):
                base = _without_rows(
                    base, _shapes(base) | {"_batch_shape": (_ROWS, *base.batch_shape[1:])}, 0
                )
            return base.expand(shape[: len(shape) - base.event_dim]).to_event(
                events - base.event_dim
            )
    if isinstance(part, _PARTS):
        twin = copy.copy(part)
        vars(twin).update(
            {k: _without_rows(x, wide[k], rank) for k, x in vars(part).items() if k in wide}
        )
        return twin
    if isinstance(part, list):
        return [_without_rows(x, y, rank) for x, y in zip(part, wide, strict=True)]
    if isinstance(part, tuple) and all(isinstance(n, int) for n in part):
        return tuple(n for i, n in enumerate(part) if i not in _data_axes(part, wide))
    if isinstance(part, jax.Array | np.ndarray) and wide is not None:
        # NumPyro pads a shared argument with axes of length 1, up to the batch's rank.
        padded = (0,) * (0 < rank <= part.ndim and part.shape[0] == 1)
        return part.squeeze(_data_axes(part.shape, wide.shape) or padded)
    return part
