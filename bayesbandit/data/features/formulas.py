"""Formulas. formulaic parses them and fits their transforms, and rows are encoded from that fit."""

import ast
import re
from functools import cache, partial
from typing import Any

import numpy as np
import scipy

from bayesbandit.core.errors import ModelError
from bayesbandit.data.features.columns import Category, ColumnBlock, Number, UndefinedError
from bayesbandit.data.files import one_line

_FUNCTIONS = {"np": np, "I": np.asarray, "C": np.asarray, "abs": np.abs}
_FUNCTIONS |= {name: getattr(np, name) for name in "log log10 log2 log1p exp sqrt".split()}
_FITTED = ("bs", "cr", "cc", "poly", "center", "scale", "standardize")


def terms_of(formula: str, columns: list[str]) -> list[tuple[str, ...]]:
    """The factors of each term but the intercept."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": columns})
        if hasattr(parsed, "rhs"):
            raise ModelError(
                f"A formula lists features only. Remove all up to the ~ in {formula!r}."
            )
        terms = [tuple(factor.expr for factor in term.factors) for term in parsed]
    except (FormulaicError, SyntaxError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"The formula {formula!r} cannot be read: {cause}") from None
    return [term for term in terms if term != ("1",)]


def columns_of(formula: str) -> list[str]:
    """The columns that a formula names."""
    factors = dict.fromkeys(x for term in terms_of(formula, []) for x in term)
    each = (Expression(x, None).columns if "(" in x else [x] for x in factors)
    return [*dict.fromkeys(name for names in each for name in names)]


class Expression:
    """A factor such as `log(income)`, `C(zip)` or `bs(age, df=4)`."""

    def __init__(self, text: str, columns: list[str] | None) -> None:
        self.text, quoted = text, dict.fromkeys(re.findall("`(.*?)`", text))
        self._aliases = {f"_{i}": name for i, name in enumerate(quoted)}
        self._source = re.sub("`(.*?)`", lambda found: f"_{[*quoted].index(found[1])}", text)
        try:
            nodes = [*ast.walk(ast.parse(self._source, mode="eval"))]
        except SyntaxError:
            nodes = [ast.Name(text)]
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        named = [
            x.id for x in nodes if isinstance(x, ast.Name) and x not in called and x.id != "np"
        ]
        self._aliases = {name: self._aliases.get(name, name) for name in named}
        self.columns = [*self._aliases.values()]
        if unknown := [name for name in self.columns or [text] if name not in (columns or [name])]:
            raise ModelError(f"The formula uses {unknown[0]!r}, but the columns are {columns}.")
        self._states: list[dict[str, Any]] = []

    def fit(self, values: dict[str, np.ndarray]) -> ColumnBlock:
        """What turns the expression's values into features."""
        found = self(values)
        self._check_by_row(values, found)
        if self.text.startswith("C(") and found.dtype.kind == "f" and (abs(found) >= 2**53).any():
            raise ModelError(f"{self.text} has codes too long for floats. Give them as text.")
        if self.text.startswith("C(") or found.dtype.kind not in "biuf":
            return Category(self.text, found)
        return Number(self.text, found) if found.ndim == 1 else _Basis(self.text, found)

    def __call__(self, values: dict[str, np.ndarray]) -> np.ndarray:
        given, calls = (
            {alias: values[name] for alias, name in self._aliases.items()},
            iter(range(99)),
        )
        fitted = {name: partial(self._transform, name, calls) for name in _FITTED}
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(eval(_compiled(self._source), _FUNCTIONS | fitted, given))
        except (NameError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"{self.text} cannot be worked out: {one_line(error)}") from None
        if found.dtype.kind not in "biuf":
            return found.astype(object)
        gaps = np.any([np.isnan(x) for x in given.values() if x.dtype.kind == "f"], 0)
        if (wild := ~np.isfinite(found).reshape(len(found), -1).all(1) & ~gaps).any():
            raise UndefinedError(int(wild.argmax()), f"{self.text} is infinite or undefined.")
        return found.astype(float)

    def _check_by_row(self, values: dict[str, np.ndarray], found: np.ndarray) -> None:
        """A user's features must not depend on who else is in the batch."""
        ranked = np.argsort(found.reshape(len(found), -1)[:, 0].astype(str))
        for row in np.unique(ranked[np.linspace(0, len(found) - 1, 12).astype(int)]).tolist():
            try:
                alone = self({name: values[name][[row]] for name in self.columns})[0]
                close = partial(np.allclose, rtol=1e-6, atol=1e-9, equal_nan=True)
                same = str(alone) == str(found[row]) or (
                    found.dtype.kind == "f" and close(alone, found[row])
                )
            except (UndefinedError, IndexError):
                same = False
            if not same:
                raise ModelError(
                    f"{self.text} depends on other rows, so a user's features would depend on who "
                    "else is in the batch. Write the statistic as a number, or use center or scale."
                )

    def _transform(self, name: str, calls: Any, x: np.ndarray, *args: Any, **settings: Any) -> Any:
        place, seen = next(calls), ~np.isnan(x)
        if place == len(self._states):
            self._states.append({})
        state = self._states[place]
        if "spline" in state:  # Much quicker than formulaic, for one row.
            return state["spline"](x.clip(state["lower_bound"], state["upper_bound"]))
        from formulaic.transforms import TRANSFORMS

        found = TRANSFORMS[name](
            x[seen] if seen.any() else np.zeros(1), *args, _state=state, **settings
        )
        found = np.stack([*found.values()], 1) if hasattr(found, "values") else np.asarray(found)
        if name == "bs":
            degree = state["knots"].count(state["lower_bound"]) - 1
            unit = np.eye(len(state["knots"]) - degree - 1)[:, -found.shape[1] :]
            state["spline"] = scipy.interpolate.BSpline(state["knots"], unit, degree)
        whole = np.full((len(x), *found.shape[1:]), np.nan)
        whole[seen] = found[: seen.sum()]
        return whole


class _Basis(ColumnBlock):
    def __init__(self, name: str, values: np.ndarray) -> None:
        self._flagged = bool(np.isnan(values).any())
        self._filler = np.nanmean(values, 0)
        # `poly` gives columns of unit length, which shrink as the examples grow.
        self._scale = np.nanstd(values, 0) if name.startswith("poly(") else 1.0
        self.names = [
            f"{name}[{x}]" for x in [*range(1, values.shape[1] + 1), *["gap"] * self._flagged]
        ]

    def encode(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values).any(1, keepdims=True)
        filled = np.where(gaps, self._filler, values) / self._scale
        return np.hstack([filled, gaps]) if self._flagged else filled


@cache
def _compiled(source: str) -> Any:
    return compile(source, "<formula>", "eval")
