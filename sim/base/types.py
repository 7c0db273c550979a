"""Type names that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Row = dict[str, Any]
"""One row of a result table, by column name."""
