"""Samplers of edges that did not happen."""
