"""TensorFlow and Keras, imported quietly and set up for speed. Import them from here."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kpukit.compiler.libraries import check_tensorflow, unloadable

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD and older Intel, where it also helps


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """TensorFlow's libraries write notices to standard error as they load, before they heed any log level."""
    sys.stderr.flush()
    kept = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


check_tensorflow()
try:
    with _silenced_stderr():
        import tensorflow as tf

        import keras  # isort: skip
except Exception as error:  # beside a library that it does not suit, TensorFlow may raise anything
    raise unloadable("tensorflow", f"{type(error).__name__}: {error}") from error

# On Windows, each use of a name in tf.compat.v1 logs the advice to use that same name.
tf.get_logger().addFilter(lambda record: "Please use tf.compat.v1." not in record.getMessage())

__all__ = ["infer", "keras", "tf"]


def infer(function: Callable[[Any], Any], batch: np.ndarray) -> np.ndarray:
    """Run a network on a batch.

    A lone picture goes in twice, as oneDNN convolves a batch of one 1,000 times slower.

    Args:
        function: A Keras model, or a traced function of one.
        batch: Its inputs.

    Returns:
        An output for each input.
    """
    count = len(batch)
    if count == 1:
        batch = batch.repeat(2, axis=0)
    outputs = np.asarray(function(batch))
    return outputs[:count]
