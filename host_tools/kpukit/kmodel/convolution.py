"""The one kind of layer that runs on the KPU, and the arrays in main memory that any layer reads or writes."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.kmodel.registers import ACTIVATION_BYTES, BATCH_NORM_BYTES, Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import ConvShape, Pool, Shape

U8 = np.dtype("u1")
F32 = np.dtype("<f4")

_KERNEL_SIDES = {0: 1, 1: 3}  # by the register `kernel_type`


@dataclass(frozen=True)
class Tensor:
    """A contiguous CHW array in main memory."""

    address: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return self.shape.size * self.dtype.itemsize

    @property
    def end(self) -> int:
        """The first address after it."""
        return self.address + self.nbytes


@dataclass(frozen=True, eq=False)
class Convolution:
    """Convolution, batch norm, activation and pooling, from one place in KPU RAM to another.

    Attributes:
        registers: What sets the KPU up for it.
        weights: Shaped as `ConvShape.weights`.
        batch_norm: The table that scales each output channel.
        activation: The table that turns each sum into a byte.
        target: Where in main memory a copy of the output goes, if anywhere.
    """

    TYPE: ClassVar[int] = 10240
    NAME: ClassVar[str] = "convolution"

    registers: Registers
    weights: NDArray[np.uint8 | np.uint16]
    batch_norm: BatchNorm
    activation: Activation
    target: int | None = None

    @classmethod
    def unpack(
        cls, registers: bytes, weights: bytes, batch_norm: bytes, activation: bytes, weight_bytes: int = 1
    ) -> Self:
        """Read the four blocks that every kmodel version holds alike. Each may run on past its end.

        Raises:
            ValueError: If a block is too short, or the registers ask for what the KPU does not have.
        """
        fields = Registers.unpack(registers)
        shape = conv_shape(fields, weight_bytes)
        batch_norm_bytes = BATCH_NORM_BYTES * shape.out_channels
        if len(batch_norm) < batch_norm_bytes or len(activation) < ACTIVATION_BYTES:
            raise ValueError("its tables are cut short")
        if len(weights) < shape.out_channels * shape.filter_bytes:
            raise ValueError("its weights are cut short")
        flat_weights = np.frombuffer(weights, f"<u{weight_bytes}", prod(shape.weights))
        return cls(
            fields,
            flat_weights.reshape(shape.weights),
            BatchNorm.unpack(batch_norm[:batch_norm_bytes]),
            Activation.unpack(activation),
        )

    @cached_property
    def shape(self) -> ConvShape:
        """Its sizes, as its registers give them."""
        return conv_shape(self.registers, self.weights.itemsize)

    def reads(self) -> list[Tensor]:
        """Nothing in main memory, as its input lies in KPU RAM."""
        return []

    def writes(self) -> Tensor | None:
        """The copy of its output in main memory, if it makes one."""
        if self.target is None:
            return None
        return Tensor(self.target, self.shape.output, U8)


def conv_shape(registers: Registers, weight_bytes: int) -> ConvShape:
    """A layer's sizes, from its registers.

    Raises:
        ValueError: If they ask for what the KPU does not have.
    """
    if registers.kernel_type not in _KERNEL_SIDES or registers.pool > max(Pool):
        raise ValueError(f"the KPU has no kernel type {registers.kernel_type} with pool type {registers.pool}")
    return ConvShape(
        input=Shape(registers.in_channels, registers.in_height, registers.in_width),
        out_channels=registers.out_channels,
        kernel=_KERNEL_SIDES[registers.kernel_type],
        depthwise=bool(registers.depthwise),
        pool=Pool(registers.pool),
        weight_bytes=weight_bytes,
    )
