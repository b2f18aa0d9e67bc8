"""The colours and dashes of charts. `style.css` has the same, and others for a dark page."""

import numpy as np
from numpy.typing import NDArray

from slurm_profile.query.jobs.series import Values

# Okabe and Ito's colours, which colour-blind readers tell apart. Each line has its own dashes too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES: tuple[tuple[float, ...], ...] = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2, 2), (8, 2))
GUIDE_DASHES = (3, 3)
INK = "#555f6b"
GRID = "#dde1e6"


def heat_colours(shares: Values) -> NDArray[np.uint8]:
    """The RGBA colour of each share in a heat map, from dark to bright.

    Green is 20 plus twice the percentage, so that a page's script can read the value back.
    """
    percent = np.round(np.clip(np.nan_to_num(shares), 0, 1) * 100)
    red = np.interp(percent, (0, 50, 100), (68, 33, 253))
    green = 20 + 2 * percent
    blue = np.interp(percent, (0, 50, 100), (84, 141, 37))
    alpha = np.where(np.isnan(shares), 0, 255)
    return np.stack([red, green, blue, alpha], -1).astype(np.uint8)
