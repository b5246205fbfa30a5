"""Ways to keep compilation quick, and branches and loops cheap under `vmap`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap, sequential_vmap

from bayesbandit.core.compiling import jit

_PASSES_LEFT_OUT = (
    # Handing each small array operation to a pool of threads costs more than the operation.
    "cpu-parallel-task-assigner",
    # JAX 0.10 runs this before fusion, which would undo `stored`.
    "cse_barrier_expander",
)
_ON_A_CPU = {
    "xla_disable_hlo_passes": ",".join(_PASSES_LEFT_OUT),
    "xla_cpu_prefer_vector_width": 512,
}


class _CpuOptions(Mapping[str, Any]):
    """Empty on an accelerator. The backend is asked for late, since asking starts it."""

    def __getitem__(self, name: str) -> Any:
        return self._options()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options())

    def __len__(self) -> int:
        return len(self._options())

    def _options(self) -> dict[str, Any]:
        return _ON_A_CPU if jax.default_backend() == "cpu" else {}


COMPILER_OPTIONS: Any = _CpuOptions()
"""For the outermost `jax.jit` of a loop over a block of runs, where blocks share out the cores."""
QUICKLY = {"xla_backend_optimization_level": 0}
"""For what runs only once."""


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as NumPy arrays: one quick compilation, not one for each operation."""
    return jax.device_get(jit(function, compiler_options=QUICKLY)(*arguments))


def stored(value: jax.Array) -> jax.Array:
    """`value`, computed once into memory. On a CPU this needs `COMPILER_OPTIONS`.

    XLA otherwise fuses long chains of cheap operations into whatever reads them, where they may
    be repeated for each element, or lose their vectorisation to a transpose or a gather.
    """
    return jax.lax.optimization_barrier(value)


@custom_vmap
def block_max(value: jax.Array) -> jax.Array:
    """The largest `value` in the block, as an unbatched value; outside `vmap`, `value` itself.

    A loop bound or a predicate that differs between runs makes `vmap` execute every branch and
    mask the results. One that is shared keeps real control flow.
    """
    return value


@block_max.def_vmap
def _block_max_batched(size: int, batched: list[bool], value: jax.Array) -> tuple[jax.Array, bool]:
    return block_max(jnp.max(value, axis=0) if batched[0] else value), False


def rarely(needed: jax.Array, function: Callable[..., Any], value: Any, *operands: Any) -> Any:
    """`function(value, *operands) if needed else value`, costing only the runs that need it.

    `function` must not close over values that differ between runs: pass those as `operands`.
    """

    @sequential_vmap
    def one_run(needed: jax.Array, value: Any, operands: tuple[Any, ...]) -> Any:
        return jax.lax.cond(needed, lambda: function(value, *operands), lambda: value)

    return jax.lax.cond(block_max(needed), lambda: one_run(needed, value, operands), lambda: value)


def whole_block(solve: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `solve`, whose arguments and results have runs first, into a function of one run.

    However it is vectorised, `solve` is called once, with all the runs along that one axis.
    """
    block = custom_vmap(solve)

    @block.def_vmap
    def merge_axes(size: int, batched: list[bool], *arguments: jax.Array) -> tuple[Any, Any]:
        stacked = [
            x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            for x, has_axis in zip(arguments, batched, strict=True)
        ]
        inner = stacked[0].shape[1]
        results = block(*(x.reshape(size * inner, *x.shape[2:]) for x in stacked))
        results = jax.tree.map(lambda x: x.reshape(size, inner, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    def one_run(*arguments: jax.Array) -> Any:
        return jax.tree.map(lambda x: x[0], block(*(x[None] for x in arguments)))

    return one_run
