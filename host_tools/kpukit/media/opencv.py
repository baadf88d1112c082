"""The two calls that differ in OpenCV before 4.13, which is all that macOS 12, and 13 on Intel, can install."""

import os

import cv2
import numpy as np
from numpy.typing import NDArray

_IS_OLD = (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 13)
_LOG_LEVEL_SILENT = 0


def silence_opencv() -> None:
    """Keep OpenCV and its FFmpeg from printing, as failures are told in our own words."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    logging = cv2 if _IS_OLD else cv2.utils.logging
    logging.setLogLevel(_LOG_LEVEL_SILENT)


def look_up(indices: NDArray[np.uint16], table: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Put `table[indices]` into `out`. The table has 65,536 entries."""
    if _IS_OLD:
        table.take(indices, out=out, mode="clip")
    else:
        cv2.LUT(indices, table, out)
