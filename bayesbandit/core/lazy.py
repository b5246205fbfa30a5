"""Libraries that are slow to import, and that a live agent may never need."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["cp", "csgraph", "nx", "pd", "plt", "sparse", "xr"]


class _Deferred(ModuleType):
    """Imports a module when one of its names is first used. Quote annotations that name it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Deferred, (self.__name__,)


if TYPE_CHECKING:
    import cvxpy as cp
    import matplotlib.pyplot as plt
    import networkx as nx
    import pandas as pd
    import xarray as xr
    from scipy import sparse
    from scipy.sparse import csgraph
else:
    cp, nx, pd, xr = map(_Deferred, ("cvxpy", "networkx", "pandas", "xarray"))
    csgraph, plt, sparse = map(
        _Deferred, ("scipy.sparse.csgraph", "matplotlib.pyplot", "scipy.sparse")
    )
