"""The AES unit, behind `ucryptolib` and locked models. It follows aes.c, and the cipher is that of FIPS 197.

It does ECB and CBC, in the byte order that the driver always chooses, and takes no time.
"""

import struct
from collections import deque
from functools import reduce
from operator import itemgetter, xor

from kpukit.kmodel.registers import BitField
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.bus import Bus, Peripheral, Register

AES_BASE = 0x50450000
_KEY, _IV, _KEY_EXT = 0x00, 0x18, 0x84
_CIPHER_MODE, _KMODE = BitField(0, 3), BitField(3, 2)
_ECB, _CBC = 0, 1
_BLOCK = struct.Struct("<4I")
_FIELD_POLYNOMIAL = 0x11B
_AFFINE_CONSTANT = 0x63


class Aes(Peripheral):
    """The driver writes text a word at a time, and reads each block's result in the same way."""

    aes_key = Register(_KEY, words=4)
    encrypt_sel = Register(0x10)
    mode_ctl = Register(0x14)
    aes_iv = Register(_IV, words=4)
    aes_endian = Register(0x28)
    dma_sel = Register(0x30)
    gb_aad_num = Register(0x34)
    gb_pc_num = Register(0x3C)
    aes_text_data = Register(0x40)
    data_in_flag = Register(0x4C, 1)
    aes_out_data = Register(0x60)
    gb_aes_en = Register(0x64)
    data_out_flag = Register(0x68)
    aes_key_ext = Register(_KEY_EXT, words=4)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "the AES unit", AES_BASE)
        self._round_keys: list[bytes] = []
        self._chained = b""  # in CBC, the last block of cipher text
        self._input: list[int] = []
        self._output: deque[int] = deque()

    def write_gb_aes_en(self, value: int) -> None:
        """Begin a message. The key and the vector are in their registers with the last word first."""
        if _CIPHER_MODE.extract(self.mode_ctl) not in (_ECB, _CBC):
            raise Crash("The script uses AES in GCM mode, which the emulator does not model. Try that on a board.")
        key_bytes = 16 + 8 * _KMODE.extract(self.mode_ctl)
        key = (self._reversed_block(_KEY_EXT) + self._reversed_block(_KEY))[-key_bytes:]
        self._round_keys = _expand(key)
        self._chained = self._reversed_block(_IV)
        self._input.clear()
        self._output.clear()

    def write_aes_text_data(self, value: int) -> None:
        """Take a word, and work on the block once it is whole."""
        self._input.append(value)
        if len(self._input) * 4 < _BLOCK.size or not self._round_keys:
            return
        block = _BLOCK.pack(*self._input)
        self._input.clear()
        is_chained = _CIPHER_MODE.extract(self.mode_ctl) == _CBC
        mask = self._chained if is_chained else bytes(_BLOCK.size)
        if self.encrypt_sel:  # where 1 is to decrypt
            result = _xor(_decrypt(block, self._round_keys), mask)
            self._chained = block
        else:
            result = self._chained = _encrypt(_xor(block, mask), self._round_keys)
        self._output += _BLOCK.unpack(result)

    def read_data_out_flag(self) -> int:
        """Whether there is a word to read."""
        return int(bool(self._output))

    def read_aes_out_data(self) -> int:
        """Take a word of the result."""
        return self._output.popleft() if self._output else 0

    def _reversed_block(self, offset: int) -> bytes:
        return _BLOCK.pack(*(self.bus.stored[AES_BASE + offset + 4 * word] for word in (3, 2, 1, 0)))


def _multiply(left: int, right: int) -> int:
    """The product of two bytes in the cipher's field."""
    product = 0
    while right:
        product ^= left if right & 1 else 0
        left = left << 1 ^ (_FIELD_POLYNOMIAL if left & 0x80 else 0)
        right >>= 1
    return product


def _make_s_box() -> bytes:
    """Each byte's inverse in the field, put through the affine map."""
    powers = [1]  # of 3, which gives every byte but 0
    while len(powers) < 255:
        powers.append(_multiply(powers[-1], 3))
    inverses = {0: 0} | {power: powers[-exponent] for exponent, power in enumerate(powers)}
    spread = [reduce(xor, (inverses[byte] << turn for turn in range(5))) for byte in range(256)]
    return bytes(bits & 0xFF ^ bits >> 8 ^ _AFFINE_CONSTANT for bits in spread)


# A block is four columns of four bytes.
_S_BOX = _make_s_box()
_INVERSE_S_BOX = bytes(map(_S_BOX.index, range(256)))
_SHIFT_ROWS = itemgetter(*(5 * place % 16 for place in range(16)))
_UNSHIFT_ROWS = itemgetter(*(13 * place % 16 for place in range(16)))
_TURN_COLUMNS = [itemgetter(*(place & ~3 | (place + turn) & 3 for place in range(16))) for turn in range(4)]
_MIX, _UNMIX = (
    [bytes(_multiply(byte, factor) for byte in range(256)) for factor in factors]
    for factors in ((2, 3, 1, 1), (14, 11, 13, 9))
)


def _xor(*blocks: bytes) -> bytes:
    return reduce(xor, map(int.from_bytes, blocks)).to_bytes(len(blocks[0]))


def _mix_columns(block: bytes, products: list[bytes]) -> bytes:
    return _xor(*(bytes(turn(block)).translate(table) for turn, table in zip(_TURN_COLUMNS, products, strict=True)))


def _expand(key: bytes) -> list[bytes]:
    """The key of each round."""
    words = [key[start : start + 4] for start in range(0, len(key), 4)]
    key_words = len(words)
    round_constant = 1
    for index in range(key_words, 4 * (key_words + 7)):
        word = words[-1]
        if index % key_words == 0:
            word = _xor((word[1:] + word[:1]).translate(_S_BOX), bytes([round_constant, 0, 0, 0]))
            round_constant = _multiply(round_constant, 2)
        elif key_words == 8 and index % key_words == 4:
            word = word.translate(_S_BOX)
        words.append(_xor(words[-key_words], word))
    return [b"".join(words[start : start + 4]) for start in range(0, len(words), 4)]


def _encrypt(block: bytes, round_keys: list[bytes]) -> bytes:
    first, *middle, last = round_keys
    block = _xor(block, first)
    for key in middle:
        shifted = bytes(_SHIFT_ROWS(block)).translate(_S_BOX)
        block = _xor(_mix_columns(shifted, _MIX), key)
    return _xor(bytes(_SHIFT_ROWS(block)).translate(_S_BOX), last)


def _decrypt(block: bytes, round_keys: list[bytes]) -> bytes:
    first, *middle, last = round_keys
    block = _xor(block, last)
    for key in reversed(middle):
        unshifted = bytes(_UNSHIFT_ROWS(block)).translate(_INVERSE_S_BOX)
        block = _mix_columns(_xor(unshifted, key), _UNMIX)
    return _xor(bytes(_UNSHIFT_ROWS(block)).translate(_INVERSE_S_BOX), first)
