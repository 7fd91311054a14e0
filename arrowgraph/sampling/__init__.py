"""Compiled loops: arrays in, arrays out. They check every position that they read from an index."""
