"""Changes to windows that leave the person the same."""

import numpy as np
from scipy.spatial.transform import Rotation

TILT_DEG = 10  # The spread about each axis.
FLIPPED_SHARE = 0.25


def rotate(x: np.ndarray, rng: np.random.Generator, flipped_share: float = FLIPPED_SHARE) -> np.ndarray:
    """Turn each window of [n, time, 6] as putting the sensor back on does: a little, and sometimes by half a turn."""
    tilts = Rotation.from_rotvec(rng.normal(0, TILT_DEG, (len(x), 3)), degrees=True).as_matrix()
    # Half a turn about one axis reverses the other two.
    reverses = (np.arange(3) != rng.integers(3, size=(len(x), 1))) & (rng.random((len(x), 1)) < flipped_share)
    turns = (tilts * np.where(reverses, -1, 1)[:, None]).astype(np.float32)
    return (x.reshape(len(x), -1, 3) @ turns).reshape(x.shape)
