"""scikit-learn estimators and pipelines."""

from edgegait.frontends.sklearn.archive import bundle

__all__ = ["bundle"]
