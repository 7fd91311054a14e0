"""The import path of TGM's release."""

from arrowgraph.hooks.analytics import NodeAnalyticsHook

__all__ = ["NodeAnalyticsHook"]
