"""The import path of TGM's release."""

from arrowgraph.hooks.analytics import BatchAnalyticsHook

__all__ = ["BatchAnalyticsHook"]
