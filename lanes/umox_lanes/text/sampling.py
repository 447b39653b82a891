"""Picks each token: bias and penalties, then top-k, top-p, min-p and temperature, as llama.cpp.

All but the first pass over the vocabulary works on a few dozen candidates.
"""

import random
from collections import Counter, deque
from typing import Any

import numpy as np
from llguidance import LLMatcher
from msgspec import Struct
from numpy.typing import NDArray

from umox_lanes.events import Fault, LaneError
from umox_lanes.request import Sampling

Logits = NDArray[np.float32]
Ids = NDArray[np.integer[Any]]

# A GPU hands over only this many best logits a token, in place of the whole vocabulary's.
SHORTLIST = 64

_GROUPS = 1024
_REPEAT_WINDOW_TOKENS = 64  # llama.cpp's


class Defaults(Struct, frozen=True):
    """llama-server's, where neither the request nor the model file says otherwise."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    suppressed: tuple[int, ...] = ()


def top_k(logits: Logits, k: int) -> Ids:
    """The indexes of the `k` largest logits, best first. Exact, and about ten times a partition."""
    among = None
    if k <= _GROUPS // 4 and len(logits) >= 4 * _GROUPS:
        # k groups each hold a logit of at least this, so the k best are all at least this.
        best = logits[: len(logits) // _GROUPS * _GROUPS].reshape(-1, _GROUPS).max(axis=0)
        best.partition(-k)
        among = (logits >= best[-k]).nonzero()[0]
        logits = logits[among]
    order = (-logits).argsort(kind="stable")[:k]
    return order if among is None else among[order]


def log_probabilities(logits: Logits) -> Logits:
    """The model's own, before bias, penalties and temperature."""
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


class Sampler:
    def __init__(
        self,
        asked: Sampling,
        defaults: Defaults,
        matcher: LLMatcher | None,
        logprobs: int | None = None,
    ) -> None:
        def setting(name: str) -> Any:
            return getattr(defaults if getattr(asked, name) is None else asked, name)

        self._temperature: float = setting("temperature")
        self._top_k: int = max(0, setting("top_k")) if self._temperature > 1e-6 else 1
        self._top_p: float = setting("top_p")
        self._min_p: float = setting("min_p")
        self._repeat: float = setting("repeat_penalty") or 1.0
        self._presence = asked.presence_penalty or 0.0
        self._frequency = asked.frequency_penalty or 0.0
        bias = asked.logit_bias | dict.fromkeys(defaults.suppressed, -np.inf)
        self._biased = np.array(list(bias), np.int64)
        self._bias = np.array(list(bias.values()), np.float32)
        self._random = random.Random(None if asked.seed == -1 else asked.seed)
        self._matcher = matcher
        self.logprobs = logprobs
        self._counts: Counter[int] = Counter()
        self._recent: deque[int] = deque(maxlen=_REPEAT_WINDOW_TOKENS)
        self._penalizes = bool(self._presence or self._frequency or self._repeat != 1)
        # Whatever reorders or masks logits could reach past any shortlist.
        self.can_use_shortlist = 0 < self._top_k <= SHORTLIST and not (
            bias or matcher or self._penalizes or logprobs is not None
        )

    def pick_from(self, ids: Ids, logits: Logits) -> int:
        return int(ids[self._draw(logits)])

    def pick(self, logits: Logits) -> int:
        """`logits` holds the whole vocabulary's, and is changed in place."""
        if len(self._biased):
            logits[self._biased] += self._bias
        if self._counts:
            self._penalize(logits)
        token = self._draw(logits)
        if matcher := self._matcher:
            # A model mostly obeys by itself, and testing one token is far cheaper than a mask.
            if not matcher.validate_tokens([token]):
                mask = np.frombuffer(matcher.compute_logit_bias(), np.uint8, len(logits))
                allowed = mask.nonzero()[0]
                token = self.pick_from(allowed, logits[allowed])
            if not matcher.consume_token(token):
                raise LaneError(Fault.FAILED)
        if self._penalizes:
            self._counts[token] += 1
            self._recent.append(token)
        return token

    def _penalize(self, logits: Logits) -> None:
        recent = list(set(self._recent))
        logits[recent] *= np.where(logits[recent] > 0, 1 / self._repeat, self._repeat)
        seen = np.fromiter(self._counts, np.int64)
        counts = np.fromiter(self._counts.values(), np.float32)
        logits[seen] -= counts * self._frequency + self._presence

    def _draw(self, logits: Logits) -> int:
        if self._top_k == 1:
            return int(logits.argmax())
        best = top_k(logits, self._top_k or len(logits))
        gaps = logits[best].astype(np.float64)
        gaps -= gaps[0]
        odds = np.exp(gaps)
        keep = max(1, int(np.count_nonzero(odds >= self._min_p)))
        if self._top_p < 1:
            mass = odds.cumsum()
            keep = min(keep, 1 + int(mass.searchsorted(self._top_p * mass[-1])))
        mass = np.exp(gaps[:keep] / self._temperature).cumsum()
        return int(best[min(keep - 1, mass.searchsorted(self._random.random() * mass[-1]))])
