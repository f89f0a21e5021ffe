"""Recordings to windows; splits; metrics."""

from edgegait.data.source import MissingData, load_splits

__all__ = ["MissingData", "load_splits"]
