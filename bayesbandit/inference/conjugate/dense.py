"""Any linear Gaussian model, in square-root form, with per-round sites folded into the noise."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.conjugate.gaussian import ConjugateGaussian
from bayesbandit.inference.gaussian import gaussian_of, unflatten
from bayesbandit.modeling.laws import GaussianLaw
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.batching import block_max, stored
from bayesbandit.numerics.sums import KahanSum

_EQUATIONS_AT_ONCE = 32
_MILD = 256
"""Up to this sum of squared loadings, a Cholesky factor loses under three digits."""
_LOST_DIGITS = "lost_precision"


def _all_digits(function: Callable[..., Any]) -> Callable[..., Any]:
    """A GPU would otherwise multiply matrices with three digits."""

    @wraps(function)
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return precise


class DenseState(NamedTuple):
    """The standard coordinates are `mean + root @ noise`."""

    mean: KahanSum
    root: jax.Array
    steps: jax.Array
    """Updates so far, faded as the data are. Past 1 / eps they no longer shrink `root`."""
    imprecise: jax.Array


class DenseGaussian(ConjugateGaussian):
    """An update costs (parameters)² for each observed element."""

    name = "dense Gaussian"
    advice: Mapping[str, str] = {
        _LOST_DIGITS: "The Gaussian posterior is too much narrower than its prior, or has had too "
        "many updates, for this precision. Narrow the prior."
    }

    def init(self, key: jax.Array, rows: int = 0) -> DenseState:
        return DenseState(
            KahanSum.zeros(self.size), jnp.eye(self.size), jnp.zeros(()), jnp.zeros((), int)
        )

    def mean(self, state: DenseState) -> jax.Array:
        return state.mean.total

    def colour(self, state: DenseState, noise: jax.Array) -> jax.Array:
        return jnp.matmul(state.root, noise, precision="highest")

    def whiten(self, state: DenseState, gap: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.linalg.solve(state.root, gap), jnp.linalg.slogdet(state.root)[1]

    def variances(self, state: DenseState, slope: Callable[[jax.Array], Any], single: bool) -> Any:
        return jax.tree.map(lambda x: jnp.square(x).sum(-1), jax.vmap(slope, 1, -1)(state.root))

    def troubles(self, state: DenseState) -> dict[str, jax.Array]:
        return {_LOST_DIGITS: state.imprecise}

    def footprint(self, rows: int) -> int:
        noise = self.model.size(self.part.per_round)
        return 4 * (self.size + noise) * (self.size + self.model.size(self.part.outcomes))

    @_all_digits
    def forget(self, state: DenseState, fade: Any) -> DenseState:
        """The precision P becomes (1 - fade) P + fade I."""
        root, mean = state.root, self.mean(state)
        stacked = jnp.concatenate([jnp.sqrt(fade) * root, jnp.sqrt(1 - fade) * jnp.eye(self.size)])
        root = solve_triangular(jnp.linalg.qr(stacked, mode="r"), root.T, trans="T").T
        shrunk = state.mean.add(-fade * (root @ (mean @ root)))
        return DenseState(shrunk, root, (1 - fade) * state.steps, state.imprecise)

    @_all_digits
    def condition(
        self, state: DenseState, rows: Row
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        if not self.part.outcomes:
            return state, jnp.zeros(()), {}
        count, widths = len(rows.weight), self._widths()
        group = min(count, max(1, _EQUATIONS_AT_ONCE // widths[0]))
        places = np.arange(-(-count // group) * group).reshape(-1, group)

        def absorb(state: DenseState, places: Any) -> tuple[DenseState, jax.Array]:
            some = jax.tree.map(lambda x: jnp.asarray(x)[jnp.minimum(places, count - 1)], rows)
            return self._absorb(state, some._replace(weight=some.weight * (places < count)), widths)

        if len(places) == 1:
            return *self._absorb(state, rows, widths), {}
        state, squares = jax.lax.scan(absorb, state, places)
        return state, squares.sum(), {}

    def _widths(self) -> list[int]:
        """The numbers of elements that a row is packed to. Few edges of a network are travelled."""
        model = self.model
        most = sum(
            model.actions.most_chosen if model.edgewise(name) else model.size([name])
            for name in self.part.outcomes
        )
        return [*(width for width in (32, 128, 512) if 2 * width <= most), most]

    def _absorb(
        self, state: DenseState, rows: Row, widths: list[int]
    ) -> tuple[DenseState, jax.Array]:
        def packed_to(width: int, state: DenseState) -> tuple[DenseState, jax.Array]:
            loadings, gaps = jax.vmap(partial(self._equations, state, width))(rows)
            return _observe(state, loadings.reshape(-1, self.size), gaps.ravel())

        needed = block_max(jax.vmap(self._seen)(rows).sum(1).max())
        branch = jnp.searchsorted(np.array(widths), needed) if len(widths) > 1 else 0
        return jax.lax.switch(branch, [partial(packed_to, width) for width in widths], state)

    def _seen(self, row: Row) -> jax.Array:
        return jnp.concatenate([row.seen[name].ravel() for name in self.part.outcomes])

    def _equations(self, state: DenseState, width: int, row: Row) -> tuple[jax.Array, jax.Array]:
        """F and r in r = F z + standard normal noise, where z is the posterior's own noise."""
        model, part, seen = self.model, self.part, self._seen(row)
        picked: Any = slice(None)
        real = seen
        if width < len(seen):
            ranks = np.arange(1, width + 1)
            picked = jnp.searchsorted(jnp.cumsum(seen), ranks, method="compare_all")
            picked, real = jnp.minimum(picked, len(seen) - 1), seen.sum() >= ranks
        real &= row.weight > 0

        def laws(standard: jax.Array, noise: jax.Array) -> list[GaussianLaw]:
            values = self.known | self.values(standard) | row.y
            values = model.from_standard(unflatten(model, part.per_round, noise), values, row.given)
            return [gaussian_of(model, name, values, row.given) for name in part.outcomes]

        def pack(arrays: list[jax.Array], filler: float = 0) -> jax.Array:
            return jnp.where(real, jnp.concatenate([x.ravel() for x in arrays])[picked], filler)

        def location(standard: jax.Array, noise: jax.Array) -> jax.Array:
            return pack([law.loc for law in laws(standard, noise)])

        mean, calm = state.mean.total, jnp.zeros(model.size(part.per_round))
        centre, slope = jax.linearize(lambda standard: location(standard, calm), mean)
        here = laws(mean, calm)
        observed = pack([law.unlink(row.y[n]) for n, law in zip(part.outcomes, here, strict=True)])
        loadings, gaps = jax.vmap(slope, 1, 1)(state.root), observed - centre

        own = pack([law.variance for law in here], 1)
        if not part.per_round and not any(law.joint for law in here):
            unit = jnp.sqrt(row.weight / own)
            return loadings * unit[:, None], gaps * unit
        covariance = jnp.diag(own)
        if any(law.joint for law in here):
            full = jax.scipy.linalg.block_diag(*(block for law in here for block in _blocks(law)))
            covariance = jnp.where(real[:, None] & real, full[picked][:, picked], covariance)
        if part.per_round:
            shared = jax.jacfwd(partial(location, mean))(calm)
            covariance += shared @ shared.T
        inverse = solve_triangular(jnp.linalg.cholesky(covariance), jnp.eye(len(own)), lower=True)
        inverse *= jnp.sqrt(row.weight)
        return inverse @ loadings, inverse @ gaps


def _blocks(law: GaussianLaw) -> list[jax.Array]:
    if not law.joint:
        return [jnp.diag(law.variance.ravel())]
    return [root @ root.T for root in law.scale.reshape(-1, *law.scale.shape[-2:])]


def _observe(
    state: DenseState, loadings: jax.Array, gaps: jax.Array
) -> tuple[DenseState, jax.Array]:
    """Andrews's square-root update, with c c' = F F' + I."""
    count, size = loadings.shape
    if count == 1:
        inverse = jax.lax.rsqrt(1 + jnp.square(loadings).sum(keepdims=True))
        directions = inverse * loadings
        shrink, gain = directions / (1 + inverse), state.root @ directions[0]
        root = state.root - gain[:, None] * shrink
        surprise = inverse[0] * gaps
        step = gain * surprise
    else:
        harsh = block_max(jnp.square(loadings).sum() > _MILD)
        directions, inverse = jax.lax.cond(harsh, _whiten_by_qr, _whiten_by_cholesky, loadings)
        shrink = solve_triangular(jnp.eye(count) + inverse, jnp.eye(count), lower=True) @ directions
        gain, surprise = state.root @ directions.T, inverse @ gaps
        # XLA vectorises a flat difference far better than one of matrices.
        flat = stored(state.root.ravel()) - stored((gain @ shrink).ravel())
        root, step = stored(flat).reshape(size, size), gain @ surprise
    eps, steps = jnp.finfo(root.dtype).eps, state.steps + 1
    imprecise = (jnp.abs(loadings).max() * eps > 0.05) | (steps * eps > 0.5)
    return DenseState(
        state.mean.add(step), root, steps, state.imprecise + imprecise
    ), surprise @ surprise


def _whiten_by_cholesky(loadings: jax.Array) -> tuple[jax.Array, jax.Array]:
    """c⁻¹ F and c⁻¹."""
    unit = jnp.eye(len(loadings))
    factor = jax.lax.linalg.cholesky(loadings @ loadings.T + unit, symmetrize_input=False)
    inverse = solve_triangular(factor, unit, lower=True)
    return inverse @ loadings, inverse


def _whiten_by_qr(loadings: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The same, slower, but safe under vague priors and collinear rows: F F' is never formed."""
    count, size = loadings.shape
    q, r = jnp.linalg.qr(jnp.concatenate([loadings.T, jnp.eye(count)]))
    q *= jnp.where(jnp.diag(r) < 0, -1, 1)
    return q[:size].T, q[size:].T
