"""Anchors: the box shapes that the detector starts from, fitted to the data."""

import numpy as np
from numpy.typing import NDArray


def shape_iou(sizes: NDArray[np.floating], anchors: NDArray[np.floating]) -> NDArray[np.floating]:
    """IoU of each (w, h) with each anchor when their centres coincide."""
    shared = np.minimum(sizes[:, None], anchors[None]).prod(-1)
    return shared / (sizes.prod(-1)[:, None] + anchors.prod(-1)[None] - shared)


def fit_anchors(sizes: NDArray[np.floating], count: int) -> NDArray[np.floating]:
    """K-means on log sizes, started from area quantiles so that no seed is needed. Smallest first."""
    # Each box also counts zoomed in and out, as training will show it. That keeps anchors apart on uniform data.
    points = np.log(np.concatenate([sizes * zoom for zoom in (0.8, 1.0, 1.25)]))
    by_area = points[np.argsort(points.sum(1), kind="stable")]
    centres = by_area[((np.arange(count) + 0.5) / count * len(points)).astype(int)]
    for _ in range(30):
        nearest = np.square(points[:, None] - centres[None]).sum(-1).argmin(1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(0)
    return np.exp(centres[np.argsort(centres.sum(1), kind="stable")])
