"""A cvxpy set frozen into plain arrays, which pickle and owe nothing to the user's objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.core.lazy import cp, sparse

EMPTY = "The region is empty: no point meets all of its constraints."


class Cone(NamedTuple):
    """Consecutive rows that together lie in one curved cone, laid out as SCS lays them out."""

    kind: Literal["second-order", "semidefinite", "exponential", "power"]
    rows: int
    exponent: float = 0.0

    def unfolding(self) -> "sparse.csr_array":
        """The map from a semidefinite cone's rows to its flattened symmetric matrix."""
        i, j = np.triu_indices(self.side)
        places = np.r_[i * self.side + j, j * self.side + i], np.tile(np.arange(self.rows), 2)
        return sparse.csr_array((np.tile(np.where(i == j, 0.5, 0.5**0.5), 2), places))

    @property
    def side(self) -> int:
        return int((2 * self.rows) ** 0.5)

    def axis(self) -> np.ndarray:
        """A direction that points well inside the cone."""
        if self.kind == "second-order":
            return np.eye(1, self.rows)[0]
        if self.kind == "semidefinite":
            return np.equal(*np.triu_indices(self.side)).astype(float)
        return np.array([-1.0, 1.0, 1.0] if self.kind == "exponential" else [1.0, 1.0, 0.0])

    def holds(self, s: np.ndarray) -> bool:
        if self.kind == "second-order":
            return bool(np.linalg.norm(s[1:]) <= s[0])
        if self.kind == "semidefinite":
            matrix = (self.unfolding() @ s).reshape(self.side, self.side)
            return bool(np.linalg.eigvalsh(matrix)[0] >= 0)
        x, y, z = s
        if self.kind == "exponential":
            return bool(min(y, z) > 0 and x <= y * (np.log(z) - np.log(y)))
        return bool(min(x, y) >= 0 and x**self.exponent * y ** (1 - self.exponent) >= abs(z))

    def constraint(self, s: "cp.Expression") -> "cp.Constraint":
        if self.kind == "second-order":
            return cp.SOC(s[0], s[1:])
        if self.kind == "semidefinite":
            return cp.reshape(self.unfolding() @ s, (self.side, self.side), order="C") >> 0
        if self.kind == "exponential":
            return cp.ExpCone(s[0], s[1], s[2])
        return cp.PowCone3D(s[0], s[1], s[2], self.exponent)


@dataclass(frozen=True, eq=False)
class ConicSet:
    """The points z whose slack `b - A z` is zero, then non-negative, then in each of `cones`.

    The first `size` entries of z are the action; the others are auxiliary.
    """

    A: "sparse.csr_array"
    b: np.ndarray
    size: int
    whole: np.ndarray
    """Which entries of z are integers."""
    equalities: int
    inequalities: int
    cones: tuple[Cone, ...] = ()

    @property
    def columns(self) -> int:
        return len(self.whole)

    @property
    def is_polyhedron(self) -> bool:
        return not self.cones and not self.whole.any()

    def cone_rows(self) -> Iterator[tuple[Cone, slice]]:
        start = self.equalities + self.inequalities
        for cone in self.cones:
            yield cone, slice(start, start + cone.rows)
            start += cone.rows

    def groups(self) -> np.ndarray:
        """A label for each row, shared by the rows of a cone, which must be scaled alike."""
        sizes = [1] * (self.equalities + self.inequalities) + [cone.rows for cone in self.cones]
        return np.repeat(np.arange(len(sizes)), sizes)

    def largest_in_group(self, values: np.ndarray) -> np.ndarray:
        groups, largest = self.groups(), np.zeros(len(values))
        np.maximum.at(largest, groups, values)
        return largest[groups]

    def holds(self, z: np.ndarray, leeway: np.ndarray) -> bool:
        """Whether z meets each row to within `leeway`, leaving integrality aside."""
        slack = self.b - self.A @ z
        equal, linear = slice(self.equalities), slice(self.equalities + self.inequalities)
        return bool(
            (slack[linear] >= -leeway[linear]).all()
            and (slack[equal] <= leeway[equal]).all()
            and all(c.holds(slack[at] + leeway[at] * c.axis()) for c, at in self.cone_rows())
        )

    def rescaled(self, centre: np.ndarray, scale: np.ndarray) -> "ConicSet":
        """The set of u with `centre + scale * u` in this one, its rows brought to unit size."""
        A, b = self.A.multiply(scale).tocsr(), self.b - self.A @ centre
        norms = self.largest_in_group(abs(A).max(axis=1).toarray())
        norms = np.where(norms > 0, norms, 1.0)
        return replace(self, A=A.multiply(1 / norms[:, None]).tocsr(), b=b / norms)

    def variable(self, columns: slice = slice(None)) -> "cp.Variable":
        """A new cvxpy variable for some entries of z."""
        whole = self.whole[columns]
        some: Any = np.nonzero(whole) if whole.any() and not whole.all() else bool(whole.all())
        return cp.Variable(len(whole), integer=some)

    def constraints(self, z: "cp.Expression", leeway: Any = None) -> "list[cp.Constraint]":
        """New cvxpy constraints that keep z in the set, or within `leeway` of each row."""
        found: list[cp.Constraint] = []
        if self.equalities:
            at = slice(self.equalities)
            slack = self.b[at] - self.A[at] @ z
            found += [slack == 0] if leeway is None else [slack <= leeway[at], -slack <= leeway[at]]
        if self.inequalities:
            at = slice(self.equalities, self.equalities + self.inequalities)
            found.append(self.A[at] @ z <= self.b[at] + (0 if leeway is None else leeway[at]))
        for cone, at in self.cone_rows():
            inward = 0 if leeway is None else cp.multiply(leeway[at], cone.axis())
            found.append(cone.constraint(self.b[at] - self.A[at] @ z + inward))
        return found


def from_rows(
    A: Any,
    b: np.ndarray,
    size: int,
    whole: np.ndarray,
    equalities: int,
    inequalities: int,
    cones: tuple[Cone, ...] = (),
) -> ConicSet:
    """Check the numbers of a set, and drop its inequalities with an infinite right side."""
    A = sparse.csr_array(A, dtype=float, copy=True)
    A.eliminate_zeros()
    if np.isnan(A.data).any() or np.isnan(b).any():
        raise ModelError("The region's constraints contain NaN.")
    row = np.arange(len(b))
    idle = np.isposinf(b) & (row >= equalities) & (row < equalities + inequalities)
    if np.isinf(A.data).any() or np.isinf(b[~idle]).any():
        raise ModelError("The region's constraints have an infinite coefficient or target.")
    if idle.all():
        raise ModelError("The region is unbounded: it has no constraints.")
    inequalities -= int(idle.sum())
    return ConicSet(A[row[~idle]], b[~idle], size, whole, equalities, inequalities, cones)


def from_cvxpy(variable: "cp.Variable", constraints: "Sequence[cp.Constraint]") -> ConicSet:
    """Freeze the set, with its Parameters at their present values."""
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS

    class Prepared(SCS):
        """SCS's layout of the data, allowed integers since it is never asked to solve."""

        MIP_CAPABLE = True
        REQUIRES_CONSTR = False
        MI_SUPPORTED_CONSTRAINTS = SCS.SUPPORTED_CONSTRAINTS

        def name(self) -> str:
            return "LAYOUT"

    _check(variable, constraints)
    # Each entry's coefficient in the objective tells which column cvxpy gave it.
    size, tags = variable.size, np.arange(1.0, variable.size + 1)
    problem = cp.Problem(cp.Minimize(tags @ cp.vec(variable, order="C")), list(constraints))
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ModelError(f"The region's Parameter {parameter.name()} has no value.")
    try:
        data = problem.get_problem_data(Prepared(), ignore_dpp=True)[0]
    except (ValueError, cp.SolverError) as error:
        raise ModelError(f"cvxpy cannot use the region's constraints: {error}") from error
    if not np.array_equal(np.sort(data["c"][data["c"] != 0]), tags):
        # An attribute such as `sparsity` left some entries without a column.
        plain = cp.Variable(variable.shape)
        return from_cvxpy(plain, [*constraints, plain == variable])

    order = np.argsort(np.where(data["c"] == 0, np.inf, data["c"]), kind="stable")
    stacked, dims = data["param_prob"].x, data["dims"]
    boolean = np.isin(order, np.ravel(stacked.boolean_idx))
    whole = boolean | np.isin(order, np.ravel(stacked.integer_idx))
    unit = sparse.eye_array(len(order), format="csr")[np.flatnonzero(boolean)]
    A, b, count = data["A"].tocsr()[:, order], data["b"], int(boolean.sum())
    A = sparse.vstack([A[: dims.zero], unit, -unit, A[dims.zero :]])
    b = np.r_[b[: dims.zero], np.ones(count), np.zeros(count), b[dims.zero :]]
    cones = (
        *(Cone("second-order", int(rows)) for rows in dims.soc),
        *(Cone("semidefinite", side * (side + 1) // 2) for side in dims.psd),
        *(Cone("exponential", 3) for _ in range(dims.exp)),
        *(Cone("power", 3, float(exponent)) for exponent in dims.p3d),
    )
    return from_rows(A, b, size, whole, int(dims.zero), int(dims.nonneg) + 2 * count, cones)


def _check(variable: Any, constraints: Sequence[Any]) -> None:
    if not isinstance(variable, cp.Variable):
        raise ModelError(f"A region needs a cvxpy Variable, not {type(variable).__name__}.")
    if variable.ndim > 1:
        raise ModelError(
            f"A region's variable must be a vector, not a matrix of shape {variable.shape}. "
            "Make it flat, and use cvxpy.reshape in the constraints."
        )
    if variable.is_complex():
        raise ModelError("A region's variable must be real, not complex.")
    for place, constraint in enumerate(constraints):
        if not isinstance(constraint, cp.Constraint):
            raise ModelError(f"constraints[{place}] is not a cvxpy constraint: {constraint!r}.")
        if not constraint.is_dcp():
            raise ModelError(
                f"constraints[{place}] is not convex by cvxpy's rules (DCP): {constraint}."
            )
