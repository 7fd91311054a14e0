"""Hooks that describe batches with plain Python numbers."""

from arrowgraph.hooks.analytics.batch_analytics import BatchAnalyticsHook
from arrowgraph.hooks.analytics.node_analytics import NodeAnalyticsHook

__all__ = ["BatchAnalyticsHook", "NodeAnalyticsHook"]
