"""CLIP's byte-pair encoding, which turns a phrase into the numbers that the labelling model reads."""

import json
import re
import unicodedata
from itertools import pairwise
from pathlib import Path

VOCABULARY = "vocab.json"
MERGES = "merges.txt"

_START, _END = "<|startoftext|>", "<|endoftext|>"
_WORD_END = "</w>"
_WORDS = re.compile(r"'(?:s|t|re|ve|m|ll|d)|[^\W\d_]+|\d|(?:[^\s\w]|_)+")

# Each byte is spelt as one printable letter: itself if it is printable, and else one from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_LETTERS = {byte: chr(byte) for byte in _PRINTABLE} | {byte: chr(256 + n) for n, byte in enumerate(_UNPRINTABLE)}


class Tokenizer:
    """Reads a model's vocabulary and merges.

    Args:
        folder: The model's folder.

    Raises:
        ValueError: If a file is malformed.
    """

    def __init__(self, folder: Path) -> None:
        self._numbers: dict[str, int] = dict(json.loads((folder / VOCABULARY).read_bytes()))
        _version_line, *merges = (folder / MERGES).read_text("utf-8").splitlines()
        self._ranks = {tuple(line.split()): rank for rank, line in enumerate(merges)}

    def encode(self, phrase: str) -> list[int]:
        """The numbers of a phrase's tokens, between those that mark its start and its end. Letter case is lost."""
        words = _WORDS.findall(unicodedata.normalize("NFC", phrase).lower())
        tokens = [token for word in words for token in self._tokens_of(word)]
        return [self._numbers[token] for token in (_START, *tokens, _END)]

    def _tokens_of(self, word: str) -> list[str]:
        """Start from single bytes, and keep joining the two neighbours whose merge is listed first."""
        tokens = [BYTE_LETTERS[byte] for byte in word.encode()]
        tokens[-1] += _WORD_END
        while ranked := [(self._ranks[pair], at) for at, pair in enumerate(pairwise(tokens)) if pair in self._ranks]:
            _, at = min(ranked)
            tokens[at : at + 2] = [tokens[at] + tokens[at + 1]]
        return tokens
