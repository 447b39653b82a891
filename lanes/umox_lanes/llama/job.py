"""One request, as the scheduler sees it."""

import asyncio
import time

import numpy as np

from umox_lanes.events import Event
from umox_lanes.llama.cache import Sequence
from umox_lanes.request import Request
from umox_lanes.text.draft import Draft


class Job:
    def __init__(self, draft: Draft, request: Request) -> None:
        self.draft = draft
        self.prompt = prompt = draft.prompt
        self.priority = request.priority
        self.may_use_cache = request.may_use_cache
        self.tokens = np.concatenate([prompt.tokens, np.zeros(draft.max_tokens, np.int64)])
        self.length = len(prompt.tokens)
        self.sequence: Sequence | None = None
        """Its place in memory, while it has a slot."""
        self.checkpoints = set(prompt.marks)
        self.kept_at = 0
        """The last position from which the cache could resume it."""
        self.queued_at: float | None = time.monotonic()
        self.outbox: asyncio.Queue[list[Event]] = asyncio.Queue()
        self.has_spoken = False
        self.cancelled = False

    @property
    def computed(self) -> int:
        return self.sequence.computed if self.sequence else 0

    @property
    def pending(self) -> int:
        """Tokens to compute before the next can be sampled."""
        return self.length - self.computed

    def append(self, token: int) -> None:
        self.tokens[self.length] = token
        self.length += 1
