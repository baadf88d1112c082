"""TensorFlow and Keras, imported quietly and set up for speed. Import them from here."""

import os

from kpukit.errors import KpukitError

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD and older Intel, where it also helps

try:
    import tensorflow as tf

    import keras  # isort: skip
except ImportError as error:
    raise KpukitError(
        f"Training and compiling need TensorFlow, which cannot be loaded here ({error}). It exists for Python "
        "3.11-3.13 on Linux, Windows (x86-64) and Apple silicon: install kpukit there, and copy the kmodel back."
    ) from error

__all__ = ["keras", "tf"]
