"""Run a model under JAX's tracer, and note what it says about each of its sites."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.extend.core import get_opaque_trace_state
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro.primitives import Messenger

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling import flat
from bayesbandit.modeling.frozen import take_apart
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.primitives import PER_ROUND

Role = Literal["parameter", "per_round", "outcome", "factor", "deterministic"]


class Site(NamedTuple):
    """What a site is, whatever the values of the others. A factor is a density of a given value."""

    role: Role
    shape: tuple[int, ...]
    dtype: Any
    family: type | None = None
    masked: bool = False
    scaled: bool = False


class Recording:
    """One trace of `call(given)`. Its jaxpr takes `inputs` and `given`, and returns all arrays.

    The substituted sites that are named in `constants` lose their densities.
    """

    def __init__(
        self, call: Callable[[Any], Any], given: Any, constants: Collection[str] = ()
    ) -> None:
        self._call, self._given, self._constants = call, given, constants
        self.skeletons: dict[str, tuple[Any, ...]] = {}
        """By site: its law and value, with holes for its `arrays`."""
        self.sites: dict[str, Site] = {}
        jax.eval_shape(lambda given: self._run(None, given), given)
        self.inputs = {
            name: jax.ShapeDtypeStruct(site.shape, site.dtype)
            for name, site in self.sites.items()
            if site.role in ("parameter", "per_round", "outcome")
        }
        self.retrace()
        self.owners = [name for name in sorted(self.arrays) for _ in self.arrays[name]]
        """The site of each of the jaxpr's results."""

    def retrace(self) -> None:
        """Call the model again."""
        trace = jax.make_jaxpr(lambda values, given: self._run(values, given), return_shape=True)
        self.closed, self.arrays = trace(self.inputs, self._given)

    def constant_sites(self) -> list[str]:
        """The substituted sites whose densities say nothing of any unknown."""
        constant = []
        for name in self._substituted:
            wanted = [owner == name for owner in self.owners]
            used = dce_jaxpr(self.closed.jaxpr, wanted)[1]
            parents = (other for other, use in zip(sorted(self.inputs), used, strict=False) if use)
            if all(self.sites[other].role == "outcome" for other in parents):
                constant.append(name)
        return constant

    def _run(self, values: Mapping[str, jax.Array] | None, given: Any) -> dict[str, list[Any]]:
        with Recorder(values, self._constants) as recorder:
            result = self._call(given)
        if values is not None and recorder.sites != self.sites:
            raise _changing()
        number = isinstance(result, jax.Array) and result.size == 1
        self.returns_unnamed = number and not any(result is x["value"] for x in recorder.messages)
        self.sites, self.plates, self.flat = recorder.sites, recorder.plates, recorder.flat
        self.plate_axes = recorder.plate_axes
        self._substituted, self.fixed_noise = recorder.substituted, recorder.fixed_noise
        arrays: dict[str, list[Any]] = {name: [] for name in self.sites}
        for name, parts in recorder.parts.items():
            self.skeletons[name] = take_apart(parts, arrays[name])
        return arrays


class Recorder(Messenger):
    """Give each sample site its value, or zeros, and note what the model says about it."""

    def __init__(
        self, values: Mapping[str, jax.Array] | None, constants: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.values, self.constants = values, constants
        self.dtypes = {True: jnp.result_type(int), False: jnp.result_type(float)}
        self.level = get_opaque_trace_state()
        self.sites: dict[str, Site] = {}
        self.parts: dict[str, tuple[Any, ...]] = {}
        self.plates: dict[str, dict[str, int]] = {}
        self.plate_axes: dict[str, dict[int, str]] = {}
        self.substituted: list[str] = []
        self.flat: list[str] = []
        self.fixed_noise: set[str] = set()
        self.messages: list[Any] = []

    def __enter__(self) -> "Recorder":
        super().__enter__()
        return self

    def process_message(self, msg: Any) -> None:
        """Take one statement of the model."""
        kind, name = msg["type"], msg.get("name")
        if kind in ("param", "mutable"):
            raise ModelError(
                f"{name!r} is a numpyro.{kind} site, which nothing here would fit. Give it a prior "
                "with numpyro.sample, or use a plain number."
            )
        if kind in ("prng_key", "control_flow"):
            raise ModelError(
                "The model asks for a random key or uses NumPyro's scan or cond. Draw with "
                "numpyro.sample, under bb.per_round() for noise, and branch with jnp.where."
            )
        if kind not in ("sample", "deterministic"):
            return
        if get_opaque_trace_state() != self.level:
            raise ModelError(
                f"The site {name!r} is inside a JAX transformation, such as lax.scan, lax.cond, "
                "vmap or jit, which runs it once for all its steps. Sample outside, with an entry "
                "for each step, as in dist.Normal(0, 1).expand([steps]), and pass the values in."
            )
        if name in self.sites:
            raise ModelError(f"Two sites are named {name!r}. Give each its own name.")
        outcome = is_outcome(name)
        if outcome and msg["value"] is not None and (kind == "sample" or name == "y"):
            raise ModelError(
                f"The outcome {name!r} must be a sample site with no `obs`: write "
                f"numpyro.sample({name!r}, distribution). The library supplies the data."
            )
        if kind == "deterministic" or name in self.constants:
            value = jnp.asarray(msg["value"])
            self.sites[name] = Site("deterministic", value.shape, value.dtype)
            self.parts[name] = (value,)
            # With event axes it is unknown where a plate's lies, so only an exact fit counts.
            frames = sorted(msg.get("cond_indep_stack") or (), key=lambda frame: frame.dim)
            if value.shape == tuple(frame.size for frame in frames):
                self.plate_axes[name] = {i: frame.name for i, frame in enumerate(frames)}
        else:
            self._sample(msg, outcome)
        self.messages.append(msg)

    def _sample(self, msg: Any, outcome: bool) -> None:
        name, role, per_round = msg["name"], "parameter", bool(msg["infer"].get(PER_ROUND))
        free = msg["value"] is None and not (outcome or per_round)
        if free and (proper := flat.stand_in(msg["fn"])) is not None:
            msg["fn"] = proper
            self.flat.append(name)
        law = Law.of(msg["fn"], msg["kwargs"].get("sample_shape", ()), msg["scale"])
        if name in self.flat and law.family in (dist.Uniform, dist.Dirichlet):
            self.flat.remove(name)  # It was proper already.
        dtype = self.dtypes[law.discrete]
        if msg["value"] is not None:
            role, observed = "factor", jnp.asarray(msg["value"])
            law = dataclasses.replace(law, shape=jnp.broadcast_shapes(law.shape, observed.shape))
            if not msg["is_observed"]:
                self.substituted.append(name)
            if per_round:
                self.fixed_noise.add(name)
        else:
            observed = None
            role = "outcome" if outcome else "per_round" if per_round else role
            if self.values is not None and name not in self.values:
                raise _changing()
            msg["value"] = (
                jnp.zeros(law.shape, jax.dtypes.canonicalize_dtype(dtype))
                if self.values is None
                else self.values[name]
            )
        masked, scaled = law.mask is not True, law.power is not None
        self.sites[name] = Site(role, law.shape, dtype, law.family, masked, scaled)  # type: ignore[arg-type]
        self.parts[name] = law.base, law.mask, law.power, observed
        self.plates[name] = {frame.name: frame.size for frame in msg["cond_indep_stack"]}
        rank = len(law.shape) - msg["fn"].event_dim
        self.plate_axes[name] = {rank + frame.dim: frame.name for frame in msg["cond_indep_stack"]}


def _changing() -> ModelError:
    return ModelError("The model's sites differ from one call to the next. Make it pure.")


def is_outcome(name: str) -> bool:
    """Whether a site's name marks it as something that a round shows."""
    return name == "y" or name.startswith("y_")
