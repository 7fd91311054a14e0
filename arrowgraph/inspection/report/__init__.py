"""One page that tells what is in a graph, and whether it is fit to train on."""

from arrowgraph.inspection.report.writing import write_report

__all__ = ["write_report"]
