"""What `check` found."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from bayesbandit.analysis.diagnostics.plots import plot_check
from bayesbandit.core.html import card
from bayesbandit.core.lazy import plt

Status = Literal["ok", "problem", "unclear", "skipped"]
_WIDTH = 96


@dataclass(frozen=True)
class Finding:
    """The answer to one question."""

    name: str
    """"sampler", "prior", "mean", "dispersion", "tails", "drift" or "correlation"."""
    status: Status
    """"unclear" is an alarm that another finding may explain."""
    message: str
    suggestion: str = ""
    p_value: float | None = None
    """A bound on the chance of such evidence under the right model."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """Print it for the answer in words. `report["drift"]` is one finding."""

    outcomes: int
    level: float
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    evidence: Any = field(default=None, repr=False, compare=False)
    """What `plot` draws."""

    @property
    def problems(self) -> tuple[str, ...]:
        """The names of the findings that call for a change."""
        return tuple(finding.name for finding in self.findings if finding.status == "problem")

    @property
    def ok(self) -> bool | None:
        """Whether nothing was found; None if there is no verdict."""
        return not self.problems if self.findings else None

    @property
    def headline(self) -> str:
        """The verdict in a sentence."""
        count = f"{self.outcomes:,} outcome{'s' * (self.outcomes != 1)}"
        if self.ok is None:
            size = f"has a single row ({count})" if self.outcomes else "is empty"
            return f"No verdict: the log {size}. Each row is judged by the ones before it."
        if self.ok:
            return f"No problem found in {count}."
        noun = "problem" if len(self.problems) == 1 else "problems"
        return f"{len(self.problems)} {noun} found in {count}: {', '.join(self.problems)}."

    def __getitem__(self, name: str) -> Finding:
        return {finding.name: finding for finding in self.findings}[name]

    def __str__(self) -> str:
        lines = [self.headline, *[""] * bool(self.findings)]
        for finding in self.findings:
            status = finding.status.upper() if finding.status == "problem" else finding.status
            label = f"{finding.name:<12} {status:<8} "
            lines.append(wrapped(finding.message, label))
            if finding.suggestion:
                lines.append(wrapped(finding.suggestion, " " * len(label)))
        return "\n".join(lines + (["", wrapped(" ".join(self.notes))] if self.notes else []))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [(x.name, x.status, f"{x.message}\n{x.suggestion}".strip()) for x in self.findings]
        return card(self.headline, rows, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "ok": self.ok,
            "summary": self.headline,
            "outcomes": self.outcomes,
            "level": self.level,
            "problems": list(self.problems),
            "findings": {finding.name: asdict(finding) for finding in self.findings},
            "notes": list(self.notes),
        }

    def plot(self) -> "plt.Figure | None":
        """The residuals and the evidence; None if there is no verdict."""
        return None if self.ok is None else plot_check(self.evidence, self.headline)


def wrapped(text: str, label: str = "") -> str:
    """A paragraph that hangs from a label."""
    return textwrap.fill(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label))
