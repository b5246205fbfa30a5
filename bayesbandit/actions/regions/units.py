"""Units for a set's entries and rows in which its numbers are near to one.

Solvers' tolerances are absolute, so in other units they fail, or call a wrong point optimal.
"""

from dataclasses import replace

import numpy as np

from bayesbandit.actions.regions.conic import ConicSet
from bayesbandit.core.lazy import sparse


def balance(conic: ConicSet, centre: np.ndarray, known: np.ndarray) -> tuple[ConicSet, np.ndarray]:
    """The same set with its cones evened, and `known` with a scale in the place of each NaN.

    A cone such as `p q >= |w|^2` is unchanged if p is multiplied by a factor and q divided by it.
    Such tilts are fitted together with a factor for each row and each column, by least squares on
    the logarithms of the entries of [A, b].
    """
    turn, tilt = _tilts(conic)
    turned = replace(conic, A=turn @ conic.A, b=turn @ conic.b)
    scale, lift = _fit(turned, tilt, centre, known)
    mixing = sparse.diags_array(np.exp2(lift)).tolil()
    for cone, at in conic.cone_rows():
        if cone.kind == "exponential":  # y exp(x / y) grows as z does if x gains y times the log.
            mixing[at.start, at.start + 1] = np.log(2) * lift[at.start + 2]
    back = sparse.diags_array(1 / (turn @ turn).diagonal()) @ turn @ mixing.tocsr()
    return replace(conic, A=back.tocsr() @ turned.A, b=back @ turned.b), scale


def _tilts(conic: ConicSet) -> "tuple[sparse.csr_array, np.ndarray]":
    """A change of rows, and the power of its cone's tilt by which each new row may be multiplied.

    cvxpy writes `p q >= |w|^2` as a second-order cone that starts with p + q and p - q, in which
    the smaller is lost. The sum and the difference of those rows part them again.
    """
    turn, tilt = sparse.eye_array(len(conic.b), format="lil"), np.zeros(len(conic.b))
    for cone, at in conic.cone_rows():
        pair = slice(at.start, at.start + 2)
        if cone.kind == "exponential":
            tilt[at] = 0, 0, 1
        elif cone.kind == "power":
            tilt[pair] = 1 - cone.exponent, -cone.exponent
        elif cone.kind == "second-order" and cone.rows >= 3:
            first, second = np.abs(conic.A[pair].toarray())
            if ((first == second) & (first > 0)).any():
                turn[pair, pair], tilt[pair] = [[1, 1], [1, -1]], (1, -1)
    return turn.tocsr(), tilt


def _fit(
    conic: ConicSet, tilt: np.ndarray, centre: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns' scales, and the base 2 logarithm of the factor that each row's tilt gives it."""
    A, b, groups = conic.A.tocoo(), conic.b - conic.A @ centre, conic.groups()
    sides = np.flatnonzero(np.abs(b) > 1e-7 * (abs(conic.A) @ np.abs(centre)))
    rows, columns = np.r_[A.row, sides], np.r_[A.col, np.full(len(sides), conic.columns)]
    free = np.append(np.isnan(known), False)
    logs = np.log2(np.abs(np.r_[A.data, b[sides]]) * np.r_[np.nan_to_num(known, nan=1), 1][columns])

    def factors(values: np.ndarray, places: np.ndarray, count: int) -> "sparse.csr_array":
        return sparse.csr_array((values * 1.0, (np.arange(len(rows)), places)), (len(rows), count))

    design = sparse.hstack(
        [
            factors(free[columns], columns, len(free)),
            factors(tilt[rows], groups[rows], len(b)),
            factors(np.ones(len(rows)), groups[rows], len(b)),
        ]
    ).tocsr()
    weights = np.ones(len(logs))
    for _ in range(8):
        fitted = sparse.linalg.lsqr(
            design.multiply(weights[:, None]), -weights * logs, iter_lim=500
        )[0]
        # Rounding dust and huge idle limits say nothing about units.
        weights = 1 / np.maximum(1.0, np.abs(logs + design @ fitted) / 2)
    fitted = np.round(fitted)
    scale = np.where(free[:-1], np.exp2(fitted[: conic.columns]), known)
    return scale, tilt * fitted[len(free) + groups]
