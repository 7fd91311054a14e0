"""The fixed evaluation negatives of the Temporal Graph Benchmark."""
