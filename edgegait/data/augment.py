"""Changes to windows that leave the person the same."""

import numpy as np
from scipy.spatial.transform import Rotation


def rotate(x: np.ndarray, rng: np.random.Generator, spread_deg: float = 15.0) -> np.ndarray:
    """Turn each window of [n, time, 6] at random, as putting the sensor back on does. The spread is for each axis."""
    turns = Rotation.from_rotvec(rng.normal(0, spread_deg, (len(x), 3)), degrees=True).as_matrix()
    return (x.reshape(len(x), -1, 3) @ turns.astype(np.float32)).reshape(x.shape)
