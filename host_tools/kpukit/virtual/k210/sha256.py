"""The SHA-256 unit, behind `uhashlib` and the check of a flashed image. It follows sha256.c."""

import hashlib
import struct
from functools import partial

from kpukit.virtual.k210.bus import Bus, Peripheral, Register

SHA256_BASE = 0x502C0000
_BLOCK_BYTES = 64
_BLOCK_COUNT_MASK = 0xFFFF
_ENABLE = 1  # in `sha_function_reg_0`, where it reads as "done"
_DIGEST_WORDS = struct.Struct("<8I")
_LENGTH_IN_BITS = struct.Struct(">Q")  # with which the padding ends


class Sha256(Peripheral):
    """The driver gives it the whole message, already padded."""

    sha_data_in1 = Register(0x20)
    sha_num_reg = Register(0x28)
    sha_function_reg_0 = Register(0x2C)
    sha_function_reg_1 = Register(0x34)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "SHA256", SHA256_BASE)
        self._padded = bytearray()
        self._result = [0] * 8
        for word in range(8):
            bus.attach(SHA256_BASE + 4 * word, partial(self._result.__getitem__, word), lambda value: None)

    def write_sha_function_reg_0(self, value: int) -> None:
        """Enabling starts a message."""
        if value & _ENABLE:
            self._padded.clear()

    def write_sha_data_in1(self, value: int) -> None:
        """Take a word. After the last, the result is ready, with its words in reverse."""
        self._padded += value.to_bytes(4, "little")
        if len(self._padded) == _BLOCK_BYTES * (self.sha_num_reg & _BLOCK_COUNT_MASK):
            (bits,) = _LENGTH_IN_BITS.unpack_from(self._padded, -_LENGTH_IN_BITS.size)
            digest = hashlib.sha256(self._padded[: bits // 8]).digest()
            self._result[:] = reversed(_DIGEST_WORDS.unpack(digest))
