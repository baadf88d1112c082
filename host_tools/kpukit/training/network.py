"""Builds the planned network in Keras, and the form of it that goes to the compiler."""

from typing import Any

import numpy as np

from kpukit.compiler.backend import keras, tf
from kpukit.training.plan import Plan

NORM_MOMENTUM = 0.97
_OBJECT_PRIOR = -4.6  # the logit of 0.01: nearly every slot is background, so start there


def build(plan: Plan) -> Any:
    """The trainable chain: pixels / 255 at working size in, a map of logits out."""
    width, height = plan.working_size
    inputs = x = keras.Input((height, width, 3))
    for number, layer in enumerate(plan.layers):
        padding = "same"
        if layer.stride == 2:  # TensorFlow's own "same" pads one side only, which the KPU cannot do
            x, padding = keras.layers.ZeroPadding2D(1, name=f"{layer.name}_pad")(x), "valid"
        options = {"strides": layer.stride, "padding": padding, "use_bias": False, "name": layer.name}
        if layer.depthwise:
            x = keras.layers.DepthwiseConv2D(layer.kernel, **options)(x)
        else:
            start = keras.initializers.HeUniform(plan.seed + number)
            x = keras.layers.Conv2D(layer.channels, layer.kernel, kernel_initializer=start, **options)(x)
        x = keras.layers.BatchNormalization(momentum=NORM_MOMENTUM, name=f"{layer.name}_bn")(x)
        x = keras.layers.ReLU(6 if layer.pretrained else None, name=f"{layer.name}_relu")(x)
        if layer.pool:
            x = keras.layers.MaxPooling2D(name=f"{layer.name}_pool")(x)
    start = keras.initializers.RandomNormal(stddev=0.01, seed=plan.seed)
    head = keras.layers.Conv2D(len(plan.channels), 1, kernel_initializer=start, name="head")
    network = keras.Model(inputs, head(x))
    if plan.card.task == "detector":
        bias = np.zeros((len(plan.card.anchors), 5 + len(plan.card.labels)), np.float32)
        bias[:, 4] = _OBJECT_PRIOR
        head.bias.assign(bias.ravel())
    return network


def forward(network: Any, pictures: Any, training: bool) -> Any:
    """Run uint8 pictures through the chain. Keras's own batch norm is several passes; this one is fused."""
    x = tf.cast(pictures, tf.float32) / 255
    for layer in network.layers[1:]:
        if not (training and layer.trainable and isinstance(layer, keras.layers.BatchNormalization)):
            x = layer(x)
            continue
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon
        )
        layer.moving_mean.assign_add((mean - layer.moving_mean) * (1 - layer.momentum))
        layer.moving_variance.assign_add((variance - layer.moving_variance) * (1 - layer.momentum))
    return x


def for_export(network: Any, plan: Plan) -> Any:
    """The same weights behind the card's input size, ending in probabilities if it is a classifier."""
    width, height = plan.card.input_size
    inputs = x = keras.Input((height, width, 3))
    if plan.shrink > 1:  # the KPU pools only after a convolution, so give it one that changes nothing
        identity = keras.layers.Conv2D(3, 1, use_bias=False, trainable=False, name="shrink")
        x = keras.layers.AveragePooling2D(plan.shrink, name="shrink_pool")(identity(x))
        identity.set_weights([np.eye(3, dtype=np.float32)[None, None]])
    for layer in network.layers[1:]:
        copy = type(layer).from_config(layer.get_config())
        x = copy(x)
        copy.set_weights(layer.get_weights())
    if plan.card.task == "classifier":
        x = keras.layers.Softmax(name="softmax")(keras.layers.GlobalAveragePooling2D(name="mean")(x))
    return keras.Model(inputs, x)
