"""llama.cpp's context: one pool of cache cells, and one batch at a time through it."""

import ctypes
from collections.abc import Callable
from enum import Enum
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from umox_lanes.llama.model import Model, native_log
from umox_lanes.settings import LlamaSettings
from umox_lanes.text.sampling import SHORTLIST
from umox_lanes.text.vocabulary import Tokens

_CACHE_TYPES = {"f16": 1, "q4_0": 2, "q8_0": 8, "bf16": 30}  # enum ggml_type
_FLASH_ATTENTION = {
    None: llama.LLAMA_FLASH_ATTN_TYPE_AUTO,
    True: llama.LLAMA_FLASH_ATTN_TYPE_ENABLED,
    False: llama.LLAMA_FLASH_ATTN_TYPE_DISABLED,
}


class Outcome(Enum):
    DONE = 0
    NO_ROOM = 1
    INTERRUPTED = 2


class Context:
    """Sequences with ids below `shortlisted` get a shortlist of logits; the rest get them all."""

    def __init__(
        self, model: Model, settings: LlamaSettings, cells: int, sequences: int, shortlisted: int
    ) -> None:
        params = llama.llama_context_default_params()
        params.n_ctx = cells
        params.n_batch = params.n_ubatch = max(settings.batch_tokens, sequences)
        params.n_seq_max = sequences
        params.n_outputs_max = sequences
        params.n_outputs_max_per_seq = 1
        params.n_threads = params.n_threads_batch = settings.threads or params.n_threads
        params.type_k = params.type_v = _CACHE_TYPES[settings.cache_type]
        params.flash_attn_type = _FLASH_ATTENTION[settings.flash_attention]
        params.kv_unified = True  # so that sequences can share cells
        params.swa_full = True  # so that a sliding window's cache can be cut back too
        # Fixed for good, since changing a sequence's sampler makes llama.cpp plan its graph anew.
        samplers = [llama.llama_sampler_seq_config(i, _shortlister()) for i in range(shortlisted)]
        params.samplers = (llama.llama_sampler_seq_config * shortlisted)(*samplers)
        params.n_samplers = shortlisted
        self.handle = llama.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise native_log.error(
                f"llama.cpp cannot make a cache of {cells} tokens",
                "Lower `context`, `cache_tokens` or `cache_entries`.",
            )
        self.shortlisted = shortlisted
        self.batch_tokens: int = llama.llama_n_batch(self.handle)
        self._memory = llama.llama_get_memory(self.handle)
        self._vocabulary_size = llama.llama_vocab_n_tokens(
            llama.llama_model_get_vocab(model.handle)
        )
        self._batch = batch = llama.llama_batch_init(self.batch_tokens, 0, 1)
        self._sequence_ids = np.zeros(self.batch_tokens, np.int32)
        self._tokens, self._positions, self._wanted, counts = (
            np.ctypeslib.as_array(field, (self.batch_tokens,))
            for field in (batch.token, batch.pos, batch.logits, batch.n_seq_id)
        )
        counts[:] = 1
        for row in range(self.batch_tokens):
            batch.seq_id[row] = self._sequence_ids[row:].ctypes.data_as(llama.llama_token_p)
        self._size = 0

    def add(self, sequence: int, position: int, tokens: Tokens, want_logits: bool) -> int:
        """Add a run of one sequence's tokens to the batch. Returns the row of its last."""
        start, self._size = self._size, self._size + len(tokens)
        rows = slice(start, self._size)
        self._tokens[rows] = tokens
        self._positions[rows] = range(position, position + len(tokens))
        self._sequence_ids[rows] = sequence
        self._wanted[rows] = False
        self._wanted[self._size - 1] = want_logits
        return self._size - 1

    def decode(self, interrupted: Callable[[], bool] | None = None) -> Outcome:
        """Compute the batch. Only the CPU backend asks `interrupted`, between graph nodes."""
        self._batch.n_tokens, self._size = self._size, 0
        if interrupted:
            callback = llama.ggml_abort_callback(lambda _: interrupted())
            llama.llama_set_abort_callback(self.handle, callback, None)
        status = llama.llama_decode(self.handle, self._batch)
        llama.llama_synchronize(self.handle)
        if interrupted:
            llama.llama_set_abort_callback(self.handle, llama.ggml_abort_callback(), None)
        return Outcome(status)

    def logits(self, row: int) -> NDArray[np.float32]:
        return _view(llama.llama_get_logits_ith(self.handle, row), self._vocabulary_size, "f")

    def shortlist(self, row: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        count = llama.llama_get_sampled_logits_count_ith(self.handle, row)
        tokens = _view(llama.llama_get_sampled_candidates_ith(self.handle, row), count, "i")
        return tokens, _view(llama.llama_get_sampled_logits_ith(self.handle, row), count, "f")

    def copy(self, source: int, target: int) -> None:
        """Make an empty sequence hold all that another holds. Cells are shared, not copied."""
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def cut(self, sequence: int, length: int) -> None:
        """Keep the first `length` positions. Recurrent state can only be cut to nothing."""
        if not llama.llama_memory_seq_rm(self._memory, sequence, length, -1):
            raise RuntimeError("llama.cpp could not cut a sequence")


def _shortlister() -> int:
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_top_k(SHORTLIST))
    return ctypes.cast(chain, ctypes.c_void_p).value or 0


def _view(pointer: Any, count: int, kind: str) -> NDArray[Any]:
    """Four-byte values in llama.cpp's own buffer, valid until the next batch."""
    address = ctypes.addressof(pointer.contents)
    return np.frombuffer(memoryview((ctypes.c_int32 * count).from_address(address)), kind)
