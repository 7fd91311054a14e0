"""Rows that are not committed yet: an append whose outcome stays in memory."""
