"""Metrics and timings of a training script, silent until logging is enabled.

Each goes to the logger "arrowgraph" twice: as a line to read, and at DEBUG level as JSON.
"""

import functools
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

_logger = logging.getLogger("arrowgraph")
_handlers: list[logging.Handler] = []


def enable_logging(
    *,
    console_log_level: int = logging.INFO,
    file_log_level: int = logging.DEBUG,
    log_file_path: str | os.PathLike[str] | None = None,
) -> None:
    """Log to stderr, and append to a file if one is named. A second call replaces the first."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    handlers[0].setLevel(console_log_level)
    if log_file_path is not None:
        Path(log_file_path).parent.mkdir(parents=True, exist_ok=True)
        handlers.append(logging.FileHandler(log_file_path, encoding="utf-8"))
        handlers[1].setLevel(file_log_level)
    for handler in _handlers:
        _logger.removeHandler(handler)
        handler.close()
    _handlers[:] = handlers
    for handler in handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        _logger.addHandler(handler)
    _logger.setLevel(max(1, min(handler.level for handler in handlers)))


def log_metric(
    metric_name: str,
    metric_value: Any,
    *,
    epoch: int | None = None,
    level: int = logging.INFO,
    extra: Mapping[str, Any] | None = None,
    logger: logging.Logger | None = None,
) -> None:
    """Log one value, which may be a tensor. `extra` adds fields to the JSON record."""
    if not _is_enabled():
        return
    logger = logger or _logger
    value = _plain(metric_value)
    shown = f"{value:.6g}" if isinstance(value, float) else value
    prefix = "" if epoch is None else f"epoch {epoch}: "
    logger.log(level, "%s%s=%s", prefix, metric_name, shown)
    if logger.isEnabledFor(logging.DEBUG):
        record = {"metric": metric_name, "value": value}
        if epoch is not None:
            record["epoch"] = epoch
        record.update({name: _plain(each) for name, each in (extra or {}).items()})
        logger.debug("%s", json.dumps(record, default=str))


def log_metrics_dict(
    metrics_dict: Mapping[str, Any],
    *,
    epoch: int | None = None,
    level: int = logging.INFO,
    extra: Mapping[str, Any] | None = None,
    logger: logging.Logger | None = None,
) -> None:
    """`log_metric` for each item."""
    for name, value in metrics_dict.items():
        log_metric(name, value, epoch=epoch, level=level, extra=extra, logger=logger)


def log_latency(function: Callable[..., Any] | None = None, *, level: int = logging.INFO) -> Any:
    """Decorator, bare or with `level=`: log the seconds that each call takes."""
    if function is None:
        return functools.partial(log_latency, level=level)

    @functools.wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        log_metric(f"{timed.__name__} latency", time.perf_counter() - start, level=level)
        return result

    return timed


def log_gpu(function: Callable[..., Any] | None = None, *, level: int = logging.INFO) -> Any:
    """Decorator, bare or with `level=`: log each call's peak of CUDA memory, if there is CUDA."""
    if function is None:
        return functools.partial(log_gpu, level=level)

    @functools.wraps(function)
    def measured(*args: Any, **kwargs: Any) -> Any:
        if not (_is_enabled() and torch.cuda.is_available()):
            return function(*args, **kwargs)
        torch.cuda.reset_peak_memory_stats()
        result = function(*args, **kwargs)
        peak = torch.cuda.max_memory_allocated() / 2**20
        log_metric(f"{measured.__name__} peak_gpu_mb", peak, level=level)
        return result

    return measured


def _is_enabled() -> bool:
    if not _handlers and os.environ.get("TGM_LOGGING_ENABLED", "").lower() in ("1", "true"):
        enable_logging()
    return bool(_handlers)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
