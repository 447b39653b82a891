"""A token count for where no tokenizer is at hand. It errs high, in any script."""

import string
from collections.abc import Iterable

# Lower-case words compress to about 4.5 bytes a token. Anything else may cost a token a byte.
_COMPRESSIBLE = (string.ascii_lowercase + " ").encode()
_COMPRESSIBLE_BYTES_A_TOKEN = 3
_TOKENS_AROUND_A_TEXT = 5


def estimate_tokens(texts: Iterable[str]) -> int:
    total = 0
    for text in filter(None, texts):
        data = text.encode()
        dense = len(data.translate(None, _COMPRESSIBLE))
        total += _TOKENS_AROUND_A_TEXT + dense + (len(data) - dense) // _COMPRESSIBLE_BYTES_A_TOKEN
    return total
