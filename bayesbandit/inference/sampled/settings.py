"""Users' settings for sampled posteriors."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.likelihood import NODES


def _check(settings: Any, **ranges: tuple[int, int]) -> None:
    kind, acceptance = type(settings).__name__, settings.target_acceptance
    if not (isinstance(acceptance, Real) and 0.5 <= float(acceptance) < 1):
        raise ModelError(
            f"{kind}'s target_acceptance must be at least 0.5 and below 1, not {acceptance!r}."
        )
    for name, ends in (ranges | {"nodes": (9, 1001)}).items():
        vars(settings)[name] = check_count(f"{kind}'s {name}", getattr(settings, name), *ends)


@dataclass(frozen=True, kw_only=True)
class SMC:
    """Tempered resample-move sequential Monte Carlo, with HMC and Gibbs moves.

    Parameters
    ----------
    particles
        By default 256. Up to 128 continuous parameters, it is at least three for each, and 1,024
        for hierarchical or discrete ones. With under three for each, HMC's mass is diagonal.
        If the discrete parameters have at most 32 joint values, each value gets this many: by
        default at least 256, and 1,024 to 8,192 in all.
    max_moves
        The most moves after a resampling. They stop once the particles have forgotten their start.
    max_leapfrogs
        The most gradients in one HMC move.
    max_stages
        The most tempering stages in one update.
    target_acceptance
        The step size is tuned to this. Higher values make shorter steps.
    moves_before_acting
        Moves of the chosen particle before a policy acts on it. Each reads all the stored rows.
    nodes
        Points along each dimension of a numerical integral over per-round sites.
    """

    particles: int | None = None
    max_moves: int = 40
    max_leapfrogs: int = 32
    max_stages: int = 1000
    target_acceptance: float = 0.8
    moves_before_acting: int = 2
    nodes: int = NODES

    def __post_init__(self) -> None:
        _check(
            self,
            max_moves=(1, 10**6),
            max_leapfrogs=(1, 10**4),
            max_stages=(1, 10**6),
            moves_before_acting=(0, 10**4),
            **({} if self.particles is None else {"particles": (16, 10**7)}),
        )


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """NumPyro's No-U-Turn sampler, refitted on all the stored rows at every update.

    A chain can stay at improbable values of discrete parameters, so a model that has any is
    sampled by `SMC` instead, with this `target_acceptance` and these `nodes`.

    Parameters
    ----------
    chains, warmup, draws
        Each chain adapts for `warmup` transitions, and then keeps `draws`.
    target_acceptance
        The step size is tuned to this. Higher values make shorter steps and fewer divergences.
    max_tree_depth
        A transition takes at most 2 to this power gradients.
    nodes
        Points along each dimension of a numerical integral over per-round sites.
    """

    chains: int = 4
    warmup: int = 300
    draws: int = 250
    target_acceptance: float = 0.85
    max_tree_depth: int = 10
    nodes: int = NODES

    def __post_init__(self) -> None:
        _check(
            self,
            chains=(1, 1000),
            warmup=(10, 10**6),
            draws=(10, 10**6),
            max_tree_depth=(1, 20),
        )
