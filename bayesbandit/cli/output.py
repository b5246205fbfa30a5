"""How commands print tables and save figures."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bayesbandit.core.lazy import pd, plt


def show(table: "pd.DataFrame") -> None:
    """Print a table in full."""
    print(table.rename_axis(index=None).to_string(float_format="{:.5g}".format))


def show_json(value: Any) -> None:
    """Print strict JSON: NaN and infinities become null."""
    print(json.dumps(_plain(value), indent=2))


def save(ax: Any, folder: Path, name: str) -> str:
    """Write and close the figure of an Axes, or a figure, and return the file's path."""
    folder.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(path := folder / f"{name}.png", dpi=150)
    plt.close(ax.figure)
    return str(path)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
