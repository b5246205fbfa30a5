"""How commands print tables and save figures."""

import json
from pathlib import Path
from typing import Any

from bayesbandit.core.lazy import pd, plt
from bayesbandit.core.plain import plain


def show(table: "pd.DataFrame") -> None:
    """Print a table in full."""
    print(table.rename_axis(index=None).to_string(float_format="{:.5g}".format))


def show_json(value: Any) -> None:
    """Print strict JSON: NaN and infinities become null."""
    print(json.dumps(plain(value), indent=2))


def save(ax: Any, folder: Path, name: str) -> str:
    """Write and close the figure of an Axes, or a figure, and return the file's path."""
    folder.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(path := folder / f"{name}.png", dpi=150)
    plt.close(ax.figure)
    return str(path)
