"""Reading users' files. The readers of networks import networkx, so they are not gathered here."""

from bayesbandit.io.labels import match_labels
from bayesbandit.io.tables import Table, read_table

__all__ = ["Table", "match_labels", "read_table"]
