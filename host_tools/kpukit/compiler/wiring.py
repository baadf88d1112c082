"""How a network's layers are wired, in any framework, and the order in which the builder must be given them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kpukit.compiler.builder import Builder
from kpukit.compiler.skips import Join

PICTURE = 0  # the number of the network's input. Every other map has that of the layer which makes it.

AddLayer = Callable[[], None]


class _Layer(NamedTuple):
    name: str
    sources: Sequence[int]
    origin: int  # the last map that every path from the picture to this layer goes through
    action: AddLayer | None
    join: Join | None = None


class LayerGraph:
    """Collects a network's layers, each after those that feed it.

    Args:
        builder: Is given them all by `build`.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._layers = [_Layer("input", (), PICTURE, None)]

    def layer(self, name: str, source: int, action: AddLayer) -> int:
        """Note a layer on the map `source`, which `action` adds to the builder. Returns the number of its result."""
        self._layers.append(_Layer(name, (source,), source, action))
        return len(self._layers) - 1

    def join(self, name: str, kind: Join, sources: Sequence[int], action: AddLayer | None = None) -> int:
        """Note a layer that joins maps, and any `action` that follows. Returns the number of its result."""
        origins = set(sources)
        while len(origins) > 1:
            latest = max(origins)
            origins.remove(latest)
            origins.add(self._layers[latest].origin)
        self._layers.append(_Layer(name, sources, origins.pop(), action, kind))
        return len(self._layers) - 1

    def build(self, outputs: Sequence[int]) -> None:
        """Give the builder every layer that leads to the network's output.

        Raises:
            Unsupported: If there are several outputs, or the chip cannot run a layer.
        """
        if len(outputs) != 1:
            self.builder.layer = self._layers[-1].name
            raise self.builder.refuse(f"the network has {len(outputs)} outputs", "Keep one, or concatenate them")
        self._build_between(PICTURE, outputs[0])

    def _build_between(self, start: int, end: int) -> None:
        """A layer that lies on several branches of one join is built in each."""
        path = []
        while end != start:
            path.append(self._layers[end])
            end = self._layers[end].origin
        for layer in reversed(path):
            self.builder.layer = layer.name
            if layer.join:
                branches = [partial(self._build_between, layer.origin, source) for source in layer.sources]
                self.builder.join(layer.join, branches)
            if layer.action:
                layer.action()
