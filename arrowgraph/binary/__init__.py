"""DeepGNN's v2 binary format: its writer and its queries."""
