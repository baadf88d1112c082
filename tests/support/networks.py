"""Small Keras networks with lively random weights, and a plain float reference for compiler chains."""

import numpy as np

from kpukit.compiler.backend import keras
from kpukit.inference.decode import softmax


def network(shape, *layers):
    return lively(keras.Sequential([keras.Input(shape), *layers]))


def lively(model):
    """Keras starts biases and batch norm at values that would hide mistakes, so every weight is drawn anew."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "kernel" in weight.name:
            inputs = np.prod(weight.shape[: 2 if "depthwise" in weight.path else -1])
            weight.assign(random.normal(0, (2 / inputs) ** 0.5, weight.shape))
        elif weight.name in ("gamma", "moving_variance"):
            signs = random.choice([-1, 1, 1], weight.shape) if weight.name == "gamma" else 1
            weight.assign(random.uniform(0.7, 1.4, weight.shape) * signs)
        else:
            weight.assign(random.normal(0, 0.2, weight.shape))
    return model


def lenet(padding="valid", classes=10):
    layers = keras.layers
    return network(
        (32, 32, 1),
        *(layers.Conv2D(6, 3, padding=padding, activation="relu"), layers.AveragePooling2D(2)),
        *(layers.Conv2D(16, 3, padding=padding, activation="relu"), layers.MaxPooling2D(2)),
        *(layers.Flatten(), layers.Dense(120, "relu"), layers.Dropout(0.5), layers.Dense(84, "relu")),
        layers.Dense(classes, "softmax"),
    )


def noise(shape, count, seed=0):
    """uint8 NCHW pictures, of differing brightness."""
    random = np.random.default_rng(seed)
    return (random.integers(0, 256, (count, *shape)) * random.uniform(0.3, 1, (count, shape[0], 1, 1))).astype(np.uint8)


def chain_output(chain, values):
    """The flat float output for one CHW input."""
    for stage in chain.stages:
        values = stage.finish(stage.convolve(stage.windows(values)))
    if chain.cpu_pool:
        (_, height, width), size, stride = chain.cpu_pool
        taps = [values[:, y::stride, x::stride][:, :height, :width] for y, x in np.ndindex(size, size)]
        values = np.max(taps, axis=0)
    values = values.mean(axis=(1, 2)) if chain.average else values.ravel()
    for dense in chain.dense:
        limits = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[dense.activation]
        values = np.clip(dense.weights @ values + dense.bias, *limits)
    return softmax(values) if chain.softmax else values
