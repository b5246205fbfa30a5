"""What can be proved of a traced model."""
