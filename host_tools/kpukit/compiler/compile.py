"""The whole way from a float network to a kmodel v3."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kpukit.compiler.chain import Chain
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.networks import open_network
from kpukit.compiler.nncase import compile_v5
from kpukit.compiler.repack import repack
from kpukit.compiler.scaling import fill_ranges
from kpukit.core.errors import KpukitError
from kpukit.core.parallel import one_blas_thread
from kpukit.core.progress import SILENT, Reporter

if TYPE_CHECKING:
    import keras


def compile_network(
    network: "keras.Model | str | Path",
    calibration: np.ndarray,
    *,
    output_ranges: np.ndarray | None = None,
    reporter: Reporter = SILENT,
) -> bytes:
    """Compile a network to the bytes of a kmodel v3, with no card and no scores. `compile` does the whole job.

    Args:
        network: A Keras model, or a Keras, TFLite or ONNX file. It must take pixels from 0 to 1.
        calibration: Typical pictures, as a uint8 array of shape (pictures, channels, height, width).
        output_ranges: The lowest and highest value worth keeping in each channel of the last convolution, with a row
            for each channel. By default, what the pictures give is kept.
        reporter: Told of the progress.

    Returns:
        The content of a .kmodel file. `card` gives that file its labels.

    Raises:
        KpukitError: If the file is damaged, the chip cannot run a layer, or an array has the wrong shape.
        CompilerUnavailable: If nncase cannot run on this computer.

    Example:
        >>> import numpy as np
        >>> kmodel = kpukit.compile_network("lenet.keras", np.load("digits.npy"))
        >>> with open("lenet.kmodel", "wb") as file:
        ...     file.write(kmodel)
    """
    chain = open_network(network).chain()
    return compile_chain(chain, calibration, output_ranges=output_ranges, reporter=reporter)


def compile_chain(
    chain: Chain, calibration: np.ndarray, *, output_ranges: np.ndarray | None = None, reporter: Reporter = SILENT
) -> bytes:
    """As `compile_network`, for a network that has been read already."""
    if not len(calibration) or calibration.shape[1:] != chain.input or calibration.dtype != np.uint8:
        raise KpukitError(
            f"The calibration pictures are {calibration.dtype} of shape {calibration.shape}. "
            f"Give at least one, as uint8 of shape (N, {', '.join(map(str, chain.input))})."
        )
    channels = chain.kpu_output.channels
    if output_ranges is not None and np.shape(output_ranges) != (channels, 2):
        raise KpukitError(f"The output ranges do not fit. Give a low and a high for each of {channels} channels.")

    ends_in_logits = chain.average and not chain.dense
    with reporter.task("Calibrating"), one_blas_thread():
        scaled = fill_ranges(chain.stages, calibration, output_ranges, logits=ends_in_logits)
    graphs = [to_onnx(part.stages, chain.input) for part in replace(chain, stages=scaled.stages).parts()]
    v5_files = [compile_v5(graph.SerializeToString(), scaled.pictures, reporter) for graph in graphs]
    return repack(v5_files, chain, scaled.scale, scaled.shift)
