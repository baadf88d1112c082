"""The whole way from a float network to a kmodel v3."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from kpukit.compiler.chain import Chain
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.networks import open_network
from kpukit.compiler.nncase import compile_v5
from kpukit.compiler.repack import repack
from kpukit.compiler.scaling import fill_ranges
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter

if TYPE_CHECKING:
    import keras


def compile_network(
    network: "keras.Model | Path",
    calibration: np.ndarray,
    *,
    output_ranges: np.ndarray | None = None,
    reporter: Reporter = SILENT,
) -> bytes:
    """Compile a Keras model, or a Keras, TFLite or ONNX file, that takes pixels / 255. The result has no card.

    `calibration` is uint8 NCHW pictures. `output_ranges` has the lowest and highest value worth keeping for each
    channel of the last convolution; without it, what the pictures give is kept.
    """
    return compile_chain(open_network(network).chain(), calibration, output_ranges=output_ranges, reporter=reporter)


def compile_chain(
    chain: Chain, calibration: np.ndarray, *, output_ranges: np.ndarray | None = None, reporter: Reporter = SILENT
) -> bytes:
    if not len(calibration) or calibration.shape[1:] != chain.input or calibration.dtype != np.uint8:
        raise KpukitError(
            f"The calibration pictures are {calibration.dtype} of shape {calibration.shape}. "
            f"Give at least one, as uint8 of shape (N, {', '.join(map(str, chain.input))})."
        )
    if output_ranges is not None and np.shape(output_ranges) != (channels := len(chain.stages[-1].bias), 2):
        raise KpukitError(f"The output ranges do not fit. Give a low and a high for each of {channels} channels.")
    # The products are too small for BLAS's threads to gain, and on a busy computer they wait on each other.
    with reporter.task("Calibrating"), threadpool_limits(1, "blas"):
        scaled = fill_ranges(chain.stages, calibration, output_ranges, classes=chain.average and not chain.dense)
    v5 = compile_v5(to_onnx(scaled.stages, chain.input).SerializeToString(), scaled.pictures, reporter)
    return repack(v5, chain, scaled.scale, scaled.shift)
