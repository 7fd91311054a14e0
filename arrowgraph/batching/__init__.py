"""Typed batches from Python objects, graphs and Arrow."""
