"""Text to tokens and back. Only the template's own text can become a control token."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from umox_lanes.text.template import control_pattern

Tokens = NDArray[np.int64]

# Tokenizing 40 KB takes longer than answering from a warm cache, and agents resend it each turn.
_REMEMBERED_TEXTS = 1024
_REMEMBERED_LENGTHS = range(128, 2**17)


class Vocabulary(ABC):
    """An engine supplies the tokens' bytes and a tokenizer, and overrides what it knows below."""

    bos = eos = -1
    adds_bos = False
    fill_in_markers = ("", "", "")
    """What stands before a prefix, a suffix and the middle."""
    strips_before: Collection[int] = ()
    strips_after: Collection[int] = ()
    """The control tokens that swallow the blanks on that side of them."""

    def __init__(
        self, pieces: list[bytes], controls: Iterable[int], endings: Iterable[int]
    ) -> None:
        self.size = len(pieces)
        self.endings = frozenset(endings)
        self._pieces = pieces
        self.controls = {self.text_of(token): token for token in controls if pieces[token]}
        self._pattern = control_pattern(self.controls)
        self._remembered = lru_cache(_REMEMBERED_TEXTS)(self._tokenize)

    def text_of(self, token: int) -> str:
        return self._pieces[token].decode(errors="replace") if token >= 0 else ""

    def spellings(self, markers: set[str]) -> list[bytes]:
        """What each token adds to an answer. A control token adds nothing, unless it's a marker."""
        silent = self.endings | {t for text, t in self.controls.items() if text not in markers}
        return [b"" if token in silent else piece for token, piece in enumerate(self._pieces)]

    def split(self, text: str) -> Iterator[tuple[int, int | str]]:
        """The control tokens and the plain text between them, each with its offset."""
        start, token = 0, -1
        for found in self._pattern.finditer(text):
            plain = self._after(token, text[start : found.start()])
            token = self.controls[found[0]]
            yield start, plain.rstrip() if token in self.strips_before else plain
            yield found.start(), token
            start = found.end()
        yield start, self._after(token, text[start:])

    def encode(self, plain: str) -> Tokens:
        data = plain.encode(errors="ignore")  # this drops the template's guards
        return (self._remembered if len(data) in _REMEMBERED_LENGTHS else self._tokenize)(data)

    def _after(self, token: int, plain: str) -> str:
        return plain.lstrip() if token in self.strips_after else plain

    @abstractmethod
    def _tokenize(self, data: bytes) -> Tokens:
        """Must never give a control token."""
