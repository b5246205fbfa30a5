"""Reading users' files. The readers of networks import networkx, so they are not gathered here."""

from bayesbandit.data.labels import match_labels
from bayesbandit.data.tables import InputTable, read_table

__all__ = ["InputTable", "match_labels", "read_table"]
