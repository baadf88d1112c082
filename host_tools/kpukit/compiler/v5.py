"""Reads the KPU's layers out of the kmodel v5 that nncase writes. They are the same blocks that v3 holds."""

import struct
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
_UPLOAD_BYTES = 44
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
    _, _, offset, _, _, module_count, _, _ = _HEADER.unpack_from(data)
    modules = {}
    for _ in range(module_count):
        kind, _, _, size, *_ = _MODULE.unpack_from(data, offset)
        modules[kind.rstrip(b"\0")] = _sections(data[offset : offset + size])
        offset += size
    convolutions = _convolutions(modules[b"k210"]) if b"k210" in modules else []
    code = modules[b"stackvm"][b".text"]
    if len(code) != _PLAIN_CPU_CODE_BYTES:
        return V5Program(convolutions, None)
    scale, bias = _DEQUANTIZE.unpack(code[-_DEQUANTIZE.size :])
    return V5Program(convolutions, (scale, bias))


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


def _convolutions(sections: dict[bytes, bytes]) -> list[Convolution]:
    code, constants = sections[b".text"], sections[b".rdata"]
    convolutions = []
    offset = _UPLOAD_BYTES if code[0] == _UPLOAD else len(code)
    while offset < len(code) and code[offset] == _CONVOLVE:
        *starts, registers = _CONVOLUTION.unpack_from(code, offset)
        weights, batch_norm, activation = (constants[start:] for start in starts)
        convolutions.append(Convolution.unpack(registers, weights, batch_norm, activation))
        offset += _CONVOLUTION.size
    return convolutions
