"""Seeding and logging for training scripts."""
