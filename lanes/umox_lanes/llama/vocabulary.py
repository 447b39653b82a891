"""A GGUF's tokenizer."""

import ctypes
from collections.abc import Iterator

import llama_cpp as llama
import numpy as np

from umox_lanes.llama.model import Model
from umox_lanes.text.vocabulary import Tokens, Vocabulary


class LlamaVocabulary(Vocabulary):
    def __init__(self, model: Model) -> None:
        self._handle = handle = llama.llama_model_get_vocab(model.handle)
        tokens = range(llama.llama_vocab_n_tokens(handle))
        attributes = [llama.llama_vocab_get_attr(handle, token) for token in tokens]

        def having(attribute: int) -> set[int]:
            return {token for token in tokens if attributes[token] & attribute}

        controls = having(llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN)
        endings = (token for token in tokens if llama.llama_vocab_is_eog(handle, token))
        super().__init__(list(self._spell(tokens)), controls, endings)
        self.bos, self.eos = llama.llama_vocab_bos(handle), llama.llama_vocab_eos(handle)
        self.adds_bos = llama.llama_vocab_get_add_bos(handle)
        self.strips_before = having(llama.LLAMA_TOKEN_ATTR_LSTRIP)
        self.strips_after = having(llama.LLAMA_TOKEN_ATTR_RSTRIP)
        self.fill_in_markers = (
            self.text_of(llama.llama_vocab_fim_pre(handle)),
            self.text_of(llama.llama_vocab_fim_suf(handle)),
            self.text_of(llama.llama_vocab_fim_mid(handle)),
        )
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed: list[int] = suppressed[: count.value] if count.value else []

    def _tokenize(self, data: bytes) -> Tokens:
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(
            self._handle, data, len(data), tokens, len(tokens), False, False
        )
        return np.frombuffer(tokens, np.int32, count).astype(np.int64)

    def _spell(self, tokens: range) -> Iterator[bytes]:
        piece = ctypes.create_string_buffer(2**14)
        for token in tokens:
            length = llama.llama_token_to_piece(self._handle, token, piece, len(piece), 0, True)
            yield ctypes.string_at(piece, max(length, 0))
