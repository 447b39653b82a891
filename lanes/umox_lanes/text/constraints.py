"""Compiles grammars against a model's vocabulary, with llguidance."""

from functools import lru_cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from umox_lanes.events import Fault, LaneError
from umox_lanes.request import Request
from umox_lanes.text.families import Layout
from umox_lanes.text.grammar import grammars_for
from umox_lanes.text.vocabulary import Vocabulary

# An agent sends the same tools with every turn, and compiling dozens takes tens of milliseconds.
_REMEMBERED_GRAMMARS = 32


class _AnswerTokens:
    """The vocabulary as an answer spells it, so that the grammar sees what the reader sees."""

    def __init__(self, vocabulary: Vocabulary, spellings: list[bytes]) -> None:
        self.tokens = [spelling or b"<[%d]>" % token for token, spelling in enumerate(spellings)]
        self.special_token_ids = [token for token, spelling in enumerate(spellings) if not spelling]
        self.eos_token_id = vocabulary.eos
        self.bos_token_id = None
        self._vocabulary = vocabulary

    def __call__(self, text: bytes) -> list[int]:
        return list(self._vocabulary.encode(text.decode(errors="replace")).tolist())


class Constraints:
    def __init__(self, vocabulary: Vocabulary, spellings: list[bytes]) -> None:
        tokens = TokenizerWrapper(_AnswerTokens(vocabulary, spellings))
        self._tokenizer = LLTokenizer(tokens, eos_token=sorted(vocabulary.endings))
        self._compiled = lru_cache(_REMEMBERED_GRAMMARS)(self._compile)

    def matcher(self, request: Request, layout: Layout) -> LLMatcher | None:
        """`None` where the answer is free text."""
        if not (layout.tools or request.format):
            return None
        for grammar in grammars_for(request, layout):
            if compiled := self._compiled(grammar):
                return compiled.deep_copy()
        raise LaneError(Fault.REFUSED, "tools" if layout.tools else "response_format")

    def _compile(self, grammar: str) -> LLMatcher | None:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        return None if matcher.is_error() else matcher
