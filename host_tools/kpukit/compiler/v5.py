"""Reads the KPU's layers out of the kmodel v5 that nncase writes. They are the same blocks that v3 holds."""

import struct
from dataclasses import dataclass

from kpukit.kmodel.layers import Convolution

_HEADER = struct.Struct("<4s7I")  # magic, version, header size, flags, alignment, modules, entry module and function
_MODULE = struct.Struct("<16s8I")  # type, version, header size, size, pools, shared pools, sections, functions, 0
_SECTION = struct.Struct("<16s4I")  # name, flags, body start, body size, 0
_CONVOLUTION = struct.Struct("<8xI8xI8xI20x96s")  # where weights, batch norm and activation start; the registers
_DEQUANTIZE = struct.Struct("<xfxf8x")  # the end of the CPU's code: push the scale, push the bias, dequantize
_UPLOAD, _CONVOLVE, _TRANSFER_BYTES = 0, 2, 44
_PLAIN_CPU_CODE_BYTES = 248  # one call of the KPU, then the dequantize


@dataclass(frozen=True)
class Program:
    convolutions: list[Convolution]  # those that run before the KPU first hands its maps back
    output: tuple[float, float] | None  # the scale and bias of their result, if the CPU has nothing else to do


def read_v5(data: bytes) -> Program:
    _, _, offset, _, _, module_count, _, _ = _HEADER.unpack_from(data)
    modules = {}
    for _ in range(module_count):
        kind, _, _, size, *_ = _MODULE.unpack_from(data, offset)
        modules[kind.rstrip(b"\0")] = _sections(data[offset : offset + size])
        offset += size
    convolutions = _convolutions(modules[b"k210"]) if b"k210" in modules else []
    code = modules[b"stackvm"][b".text"]
    plain = len(code) == _PLAIN_CPU_CODE_BYTES
    return Program(convolutions, _DEQUANTIZE.unpack(code[-_DEQUANTIZE.size :]) if plain else None)


def _sections(module: bytes) -> dict[bytes, bytes]:
    _, _, offset, _, pools, shared_pools, section_count, functions, _ = _MODULE.unpack_from(module)
    offset += 8 * (pools + shared_pools)
    for _ in range(functions):
        offset += struct.unpack_from("<4xI", module, offset)[0]
    sections = {}
    for _ in range(section_count):
        name, merged, start, size, _ = _SECTION.unpack_from(module, offset)
        offset += _SECTION.size
        if not merged:  # a merged section is a named part of .rdata
            sections[name.rstrip(b"\0")] = module[offset + start : offset + start + size]
            offset += start + size
    return sections


def _convolutions(sections: dict[bytes, bytes]) -> list[Convolution]:
    code, constants = sections[b".text"], sections[b".rdata"]
    convolutions = []
    offset = _TRANSFER_BYTES if code[0] == _UPLOAD else len(code)
    while offset < len(code) and code[offset] == _CONVOLVE:
        *starts, registers = _CONVOLUTION.unpack_from(code, offset)
        weights, batch_norm, activation = (constants[start:] for start in starts)
        convolutions.append(Convolution.unpack(registers, weights, batch_norm, activation))
        offset += _CONVOLUTION.size
    return convolutions
