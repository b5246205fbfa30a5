"""From rows of a table to vectors of numbers."""
