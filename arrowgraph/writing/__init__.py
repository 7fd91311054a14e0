"""Checked rows in, a version of a dataset out."""
