"""A package's tokenizer.json. genai's own tokenizer would read control tokens in any text."""

from pathlib import Path

import numpy as np
from llguidance import LLTokenizer

from umox_lanes.onnx.package import read_tokenizer
from umox_lanes.request import Json
from umox_lanes.text.vocabulary import Tokens, Vocabulary


class PackageVocabulary(Vocabulary):
    def __init__(self, folder: Path, model: Json) -> None:
        self._tokenizer = read_tokenizer(folder)
        added = self._tokenizer.get_added_tokens_decoder()
        endings = np.atleast_1d(model["eos_token_id"]).tolist()
        # llguidance knows each token's exact bytes, which may be part of a character.
        speller = LLTokenizer((folder / "tokenizer.json").read_text("utf-8"), None, endings, [])
        pieces = [
            added[token].content.encode() if token in added else speller.decode_bytes([token])
            for token in range(speller.vocab_size)
        ]
        pieces += [b""] * (model["vocab_size"] - len(pieces))  # a head is often padded
        super().__init__(pieces, [token for token in added if added[token].special], endings)
        self.bos, self.eos = model.get("bos_token_id", -1), endings[0]
        self.adds_bos = self._tokenizer.encode("").ids[:1] == [self.bos]
        self.strips_before = {token for token in added if added[token].lstrip}
        self.strips_after = {token for token in added if added[token].rstrip}

    def _tokenize(self, data: bytes) -> Tokens:
        plain = self._tokenizer.encode(data.decode(), add_special_tokens=False)
        return np.array(plain.ids, np.int64)
