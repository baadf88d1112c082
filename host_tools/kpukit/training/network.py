"""Builds the planned network in Keras, and the form of it that goes to the compiler."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kpukit.compiler.backend import keras, tf
from kpukit.core.card import BOX_VALUES
from kpukit.training.layers import FILTER_SOURCE, PlannedLayer, PlannedLayers, feature_maps, up_to
from kpukit.training.plan import OBJECTNESS, Plan

_NORM_MOMENTUM = 0.97
_OBJECT_PRIOR = -4.6  # the logit of 0.01: nearly every slot is background, so start there
_MOBILENET_RELU_CAP = 6


def build(plan: Plan) -> Any:
    """The trainable Keras model: pixels / 255 at the working size go in, and a map of logits comes out."""
    width, height = plan.working_size
    inputs = keras.Input((height, width, 3))
    features = _keras_maps(inputs, plan.layers, plan.seed)[-1]
    return keras.Model(inputs, _head(features, plan))


def frozen_features(network: Any, plan: Plan, pictures: Any) -> Any:
    """Run a batch of uint8 pictures through the layers that never learn, if there are any."""
    layers = [layer for layer in plan.layers if layer.frozen]
    return _through(network, layers, tf.cast(pictures, tf.float32) / 255, training=False)


def head_output(network: Any, plan: Plan, features: Any, training: bool) -> Any:
    """Run what `frozen_features` gave through the rest. Training also updates the new layers' batch statistics."""
    layers = [layer for layer in plan.layers if not layer.frozen]
    return network.get_layer("head")(_through(network, layers, features, training))


def run_layers(network: Any, layers: PlannedLayers, features: Any) -> Any:
    """Run a batch through some of a Keras model's planned layers, as the trained model does."""
    return _through(network, layers, features, training=False)


def for_export(network: Any, plan: Plan) -> Any:
    """The same weights behind the card's input size, ending in probabilities if it is a classifier.

    If the plan has a look-alike filter, its layers are there too. `fit_filter` must then give them their weights.
    """
    width, height = plan.card.input_size
    inputs = keras.Input((height, width, 3))
    features = inputs
    if plan.shrink > 1:  # the KPU pools only after a convolution, so give it one that changes nothing
        identity = keras.layers.Conv2D(3, 1, use_bias=False, trainable=False, name="shrink")
        features = identity(features)
        identity.set_weights([np.eye(3, dtype=np.float32).reshape(1, 1, 3, 3)])
        features = keras.layers.AveragePooling2D(plan.shrink, name="shrink_pool")(features)
    maps = _keras_maps(features, plan.layers, plan.seed)
    output = _head(maps[-1], plan)
    if plan.filters_lookalikes:
        source = maps[len(up_to(FILTER_SOURCE, plan.layers))]
        correction = _keras_maps(source, plan.filter_layers, plan.seed)[-1]
        output = keras.layers.Add(name="filtered")([output, correction])
    if plan.card.task == "classifier":
        output = keras.layers.GlobalAveragePooling2D(name="mean")(output)
        output = keras.layers.Softmax(name="softmax")(output)
    exported = keras.Model(inputs, output)
    copy_weights(network, [exported.get_layer(layer.name) for layer in network.layers[1:]])
    return exported


def copy_weights(source: Any, layers: list[Any]) -> None:
    """Give each of `layers` the weights of its namesake in the Keras model `source`."""
    for layer in layers:
        layer.set_weights(source.get_layer(layer.name).get_weights())


def _keras_maps(source: Any, layers: PlannedLayers, seed: int) -> list[Any]:
    """The `feature_maps` of new Keras layers."""
    return feature_maps(
        source,
        layers,
        convolve=lambda layer, features: _block(features, layer, seed + layers.index(layer)),
        add=lambda layer, skipped, result: keras.layers.Add(name=f"{layer.name}_add")([skipped, result]),
    )


def _head(features: Any, plan: Plan) -> Any:
    initializer = keras.initializers.RandomNormal(stddev=0.01, seed=plan.seed)
    head = keras.layers.Conv2D(len(plan.channels), 1, kernel_initializer=initializer, name="head")
    logits = head(features)
    if plan.card.task == "detector":
        slot_bias = np.zeros(BOX_VALUES + len(plan.card.labels), np.float32)
        slot_bias[OBJECTNESS] = _OBJECT_PRIOR
        head.bias.assign(np.tile(slot_bias, len(plan.card.anchors)))
    return logits


def _block(features: Any, layer: PlannedLayer, seed: int) -> Any:
    """The Keras layers that become one layer of the KPU."""
    name = layer.name
    padding = "same"
    if layer.stride == 2:  # TensorFlow's own "same" pads one side only, which the KPU cannot do
        features = keras.layers.ZeroPadding2D(1, name=f"{name}_pad")(features)
        padding = "valid"

    options = {"strides": layer.stride, "padding": padding, "use_bias": False, "name": name}
    if layer.depthwise:
        convolution = keras.layers.DepthwiseConv2D(layer.kernel, **options)
    else:
        initializer = keras.initializers.HeUniform(seed)
        convolution = keras.layers.Conv2D(layer.channels, layer.kernel, kernel_initializer=initializer, **options)
    features = convolution(features)
    features = keras.layers.BatchNormalization(momentum=_NORM_MOMENTUM, name=f"{name}_bn")(features)
    if not layer.linear:
        cap = _MOBILENET_RELU_CAP if layer.pretrained else None
        features = keras.layers.ReLU(cap, name=f"{name}_relu")(features)
    if layer.pool:
        pool = keras.layers.AveragePooling2D if layer.linear else keras.layers.MaxPooling2D
        features = pool(2, name=f"{name}_pool")(features)
    return features


def _through(network: Any, layers: Sequence[PlannedLayer], features: Any, training: bool) -> Any:
    """What the Keras layers of these planned ones give, by quicker steps than Keras's own."""

    def convolve(layer: PlannedLayer, features: Any) -> Any:
        features = _normalised_sums(network, layer, features, training)
        if not layer.linear:
            features = tf.nn.relu6(features) if layer.pretrained else tf.nn.relu(features)
        return network.get_layer(f"{layer.name}_pool")(features) if layer.pool else features

    return feature_maps(features, layers, convolve, add=lambda _, skipped, result: result + skipped)[-1]


def _normalised_sums(network: Any, layer: PlannedLayer, features: Any, training: bool) -> Any:
    """A convolution and its batch norm. A pretrained layer keeps ImageNet's statistics: few pictures are biased."""
    convolution = network.get_layer(layer.name)
    norm = network.get_layer(f"{layer.name}_bn")
    if layer.stride == 2:
        features = network.get_layer(f"{layer.name}_pad")(features)
    if training and not layer.pretrained:
        return _fused_batch_norm(norm, convolution(features))

    scale = norm.gamma * tf.math.rsqrt(norm.moving_variance + norm.epsilon)
    shift = norm.beta - norm.moving_mean * scale
    strides = (1, layer.stride, layer.stride, 1)
    padding = convolution.padding.upper()
    if layer.depthwise:
        sums = tf.nn.depthwise_conv2d(features, convolution.kernel * scale[:, None], strides, padding)
    else:
        sums = tf.nn.conv2d(features, convolution.kernel * scale, strides, padding)
    return tf.nn.bias_add(sums, shift)


def _fused_batch_norm(layer: Any, features: Any) -> Any:
    """What Keras's batch norm does in training, in one pass where it takes several."""
    features, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        features, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon
    )
    blend = 1 - layer.momentum
    layer.moving_mean.assign_add((mean - layer.moving_mean) * blend)
    layer.moving_variance.assign_add((variance - layer.moving_variance) * blend)
    return features
