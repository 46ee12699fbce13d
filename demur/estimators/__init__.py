"""Teachers as scikit-learn estimators."""
