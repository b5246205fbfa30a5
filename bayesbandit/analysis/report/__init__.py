"""One HTML page on how an experiment stands."""

from bayesbandit.analysis.report.page import render, write_report

__all__ = ["render", "write_report"]
