"""Making scikit-learn's models smaller: packing their numbers, choosing their features, and refitting them."""
