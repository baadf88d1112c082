"""Reads the KPU's layers out of the kmodel v5 that nncase writes. They are the same blocks that v3 holds."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from kpukit.kmodel.layers import Convolution

_HEADER = struct.Struct("<4s7I")  # magic, version, header size, flags, alignment, modules, entry module and function
_MODULE = struct.Struct("<16s8I")  # type, version, header size, size, pools, shared pools, sections, functions, 0
_SECTION = struct.Struct("<16s4I")  # name, flags, body start, body size, 0
_CONVOLUTION = struct.Struct("<8xI8xI8xI20x96s")  # where weights, batch norm and activation start; the registers
_DEQUANTIZE = struct.Struct("<xfxf8x")  # the end of the CPU's code: push the scale, push the bias, dequantize
_FUNCTION = struct.Struct("<4xI")  # the start of a function: its size
_POOL_BYTES = 8  # of each memory pool that a module lists

_UPLOAD = 0  # operations of the KPU module
_CONVOLVE = 2
_OPERATION_BYTES = (44, 44, _CONVOLUTION.size, 76)  # upload, download, convolve, copy
_INPUT_SHAPE = re.compile(rb"\x02(....)" * 4 + rb"\x31\x00\x04", re.DOTALL)  # push four sides, store them as shape 0
_PLAIN_CPU_CODE_BYTES = 248  # one call of the KPU, then the dequantize


@dataclass(frozen=True)
class V5Program:
    """What nncase made of a graph.

    Attributes:
        convolutions: Those that run before the KPU first hands its maps back.
        output: The scale and bias of their result, or None if the CPU has more to do than apply those.
    """

    convolutions: list[Convolution]
    output: tuple[float, float] | None


def read_v5(data: bytes) -> V5Program:
    """Read a file that nncase 1.9 has just written. It is not checked, as no user's file comes here."""
    modules = _modules(data)
    convolutions = list(_convolutions(modules, first_call_only=True))
    code = modules[b"stackvm"][b".text"]
    if len(code) != _PLAIN_CPU_CODE_BYTES:
        return V5Program(convolutions, None)
    scale, bias = _DEQUANTIZE.unpack(code[-_DEQUANTIZE.size :])
    return V5Program(convolutions, (scale, bias))


def all_work(data: bytes) -> tuple[list[Convolution], int]:
    """What a file asks of the board, even where nncase has left layers to the CPU.

    Returns:
        Every convolution on the KPU, and how many values the CPU reads: the first input of each operation on a map,
        and each map that it hands to the KPU.
    """
    modules = _modules(data)
    shapes = _INPUT_SHAPE.findall(modules[b"stackvm"][b".text"])
    values = sum(math.prod(int.from_bytes(side, "little") for side in shape) for shape in shapes)
    return list(_convolutions(modules, first_call_only=False)), values


def _modules(data: bytes) -> dict[bytes, dict[bytes, bytes]]:
    _, _, offset, _, _, module_count, _, _ = _HEADER.unpack_from(data)
    modules = {}
    for _ in range(module_count):
        kind, _, _, size, *_ = _MODULE.unpack_from(data, offset)
        modules[kind.rstrip(b"\0")] = _sections(data[offset : offset + size])
        offset += size
    return modules


def _sections(module: bytes) -> dict[bytes, bytes]:
    _, _, offset, _, pools, shared_pools, section_count, functions, _ = _MODULE.unpack_from(module)
    offset += _POOL_BYTES * (pools + shared_pools)
    for _ in range(functions):
        offset += _FUNCTION.unpack_from(module, offset)[0]
    sections = {}
    for _ in range(section_count):
        name, merged, start, size, _ = _SECTION.unpack_from(module, offset)
        offset += _SECTION.size
        if not merged:  # a merged section is a named part of .rdata
            offset += start
            sections[name.rstrip(b"\0")] = module[offset : offset + size]
            offset += size
    return sections


def _convolutions(modules: dict[bytes, dict[bytes, bytes]], *, first_call_only: bool) -> Iterator[Convolution]:
    if b"k210" not in modules:
        return
    code, constants = modules[b"k210"][b".text"], modules[b"k210"][b".rdata"]
    offset = 0
    while offset < len(code):
        operation = code[offset]
        if first_call_only and operation != (_CONVOLVE if offset else _UPLOAD):
            return
        if operation == _CONVOLVE:
            *starts, registers = _CONVOLUTION.unpack_from(code, offset)
            weights, batch_norm, activation = (constants[start:] for start in starts)
            yield Convolution.unpack(registers, weights, batch_norm, activation)
        offset += _OPERATION_BYTES[operation]
