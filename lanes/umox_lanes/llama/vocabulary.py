"""Text to tokens and back. Only the template's own text can become a control token."""

import ctypes
from collections.abc import Iterator
from functools import lru_cache

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from umox_lanes.llama.model import Model
from umox_lanes.text.template import control_pattern

Tokens = NDArray[np.int64]

# Tokenizing 40 KB takes longer than answering from a warm cache, and agents resend it each turn.
_REMEMBERED_TEXTS = 1024
_REMEMBERED_LENGTHS = range(128, 2**17)
_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


class Vocabulary:
    def __init__(self, model: Model) -> None:
        self._handle = handle = llama.llama_model_get_vocab(model.handle)
        self.size: int = llama.llama_vocab_n_tokens(handle)
        self._attributes = [llama.llama_vocab_get_attr(handle, token) for token in range(self.size)]
        self._pieces = list(self._spell())
        controls = [token for token, kind in enumerate(self._attributes) if kind & _CONTROL]
        self.controls = {self.text_of(token): token for token in controls if self._pieces[token]}
        self.endings = frozenset(t for t in range(self.size) if llama.llama_vocab_is_eog(handle, t))
        self.bos: int = llama.llama_vocab_bos(handle)
        self.eos: int = llama.llama_vocab_eos(handle)
        self.adds_bos = bool(llama.llama_vocab_get_add_bos(handle))
        fill_in = (llama.llama_vocab_fim_pre, llama.llama_vocab_fim_suf, llama.llama_vocab_fim_mid)
        self.fill_in_markers = [self.text_of(token_of(handle)) for token_of in fill_in]
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed: list[int] = suppressed[: count.value] if count.value else []
        self._pattern = control_pattern(self.controls)
        self._remembered = lru_cache(_REMEMBERED_TEXTS)(self._tokenize)

    def text_of(self, token: int) -> str:
        return self._pieces[token].decode(errors="replace") if token >= 0 else ""

    def spellings(self, markers: set[str]) -> list[bytes]:
        """What each token adds to an answer. A control token adds nothing, unless it's a marker."""
        silent = self.endings | {
            token for text, token in self.controls.items() if text not in markers
        }
        return [b"" if token in silent else piece for token, piece in enumerate(self._pieces)]

    def split(self, text: str) -> Iterator[tuple[int, int | str]]:
        """The control tokens and the plain text between them, each with its offset."""
        start, strip_next = 0, False
        for found in self._pattern.finditer(text):
            token = self.controls[found[0]]
            plain = text[start : found.start()]
            if self._attributes[token] & llama.LLAMA_TOKEN_ATTR_LSTRIP:
                plain = plain.rstrip()
            yield start, plain.lstrip() if strip_next else plain
            yield found.start(), token
            start = found.end()
            strip_next = bool(self._attributes[token] & llama.LLAMA_TOKEN_ATTR_RSTRIP)
        yield start, text[start:].lstrip() if strip_next else text[start:]

    def encode(self, plain: str) -> Tokens:
        data = plain.encode(errors="ignore")  # this drops the template's guards
        return (self._remembered if len(data) in _REMEMBERED_LENGTHS else self._tokenize)(data)

    def _tokenize(self, data: bytes) -> Tokens:
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(
            self._handle, data, len(data), tokens, len(tokens), False, False
        )
        return np.frombuffer(tokens, np.int32, count).astype(np.int64)

    def _spell(self) -> Iterator[bytes]:
        piece = ctypes.create_string_buffer(2**14)
        for token in range(self.size):
            length = llama.llama_token_to_piece(self._handle, token, piece, len(piece), 0, True)
            yield ctypes.string_at(piece, max(length, 0))
