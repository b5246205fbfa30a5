"""An agent's event log: one protocol, its back ends, and its encoding."""
