"""Compiled loops. They check every position that they read from an index."""
