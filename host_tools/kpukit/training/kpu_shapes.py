"""The KPU layers that a planned network will become, as the compiler lays them out, with no need of TensorFlow."""

from functools import lru_cache, partial

import numpy as np

from kpukit.compiler.builder import Builder, Padding
from kpukit.compiler.wiring import PICTURE, LayerGraph
from kpukit.core.geometry import Size
from kpukit.kmodel.shapes import ConvShape
from kpukit.training.layers import FILTER_SOURCE, PlannedLayer, PlannedLayers, feature_maps, up_to


@lru_cache(maxsize=8)
def kpu_shapes(
    input_size: Size, shrink: int, layers: PlannedLayers, head_channels: int, filter_layers: PlannedLayers
) -> list[ConvShape]:
    """Give the compiler's builder the network with weights of 1, which is enough to tell its shapes.

    Args:
        input_size: The width and height of the picture that the KPU is given.
        shrink: The side of the squares that it first averages.
        layers: Those before the head.
        head_channels: What the head gives.
        filter_layers: Those of the look-alike filter, if there is one.

    Returns:
        The shape of each KPU layer. They may yet break the chip's limits.

    Raises:
        KpukitError: If the compiler would refuse a layer.
    """
    width, height = input_size
    builder = Builder(3, (height, width))
    if shrink > 1:
        builder.layer = "shrink"
        builder.pool("mean", (shrink, shrink), (shrink, shrink), "valid")

    graph = LayerGraph(builder)
    head = PlannedLayer("head", head_channels, kernel=1, linear=True)
    maps = _noted_maps(graph, PICTURE, (*layers, head))
    output = maps[-1]
    if filter_layers:
        source = maps[len(up_to(FILTER_SOURCE, layers))]
        correction = _noted_maps(graph, source, filter_layers)[-1]
        output = graph.join("filtered", "add", [output, correction])
    graph.build([output])
    return builder.finish().shapes()


def _noted_maps(graph: LayerGraph, source: int, layers: PlannedLayers) -> list[int]:
    """The `feature_maps` of layers that are only noted in the graph."""
    return feature_maps(
        source,
        layers,
        convolve=lambda layer, features: graph.layer(layer.name, features, partial(_add_layer, graph.builder, layer)),
        add=lambda layer, skipped, result: graph.join(layer.name, "add", [skipped, result]),
    )


def _add_layer(builder: Builder, layer: PlannedLayer) -> None:
    groups = builder.channels if layer.depthwise else 1
    weights = np.ones((layer.channels, builder.channels // groups, layer.kernel, layer.kernel))
    padding: Padding = (1, 1, 1, 1) if layer.stride == 2 else "same"
    builder.convolution(weights, 0, (layer.stride, layer.stride), padding, groups, (1, 1))
    if not layer.linear:
        builder.relu()
    if layer.pool:
        builder.pool("mean" if layer.linear else "max", (2, 2), (2, 2), "valid")
