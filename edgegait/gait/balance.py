"""Evening out one owner against many impostors."""

import numpy as np
from imblearn.over_sampling import SMOTE

from edgegait.errors import InputError


def smote(y: np.ndarray, seed: int) -> SMOTE:
    fewest = int(np.bincount(y).min())
    if fewest < 2:
        raise InputError("authentication needs at least two training windows of the owner, and two of other people")
    return SMOTE(k_neighbors=min(5, fewest - 1), random_state=seed)
