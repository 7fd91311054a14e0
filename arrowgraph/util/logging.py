"""TGM's path to its logging."""

from arrowgraph.compat.logging import (
    enable_logging,
    log_gpu,
    log_latency,
    log_metric,
    log_metrics_dict,
)

__all__ = ["enable_logging", "log_gpu", "log_latency", "log_metric", "log_metrics_dict"]
