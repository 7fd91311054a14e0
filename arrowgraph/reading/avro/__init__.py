"""Avro container files, decoded straight into Arrow columns."""
