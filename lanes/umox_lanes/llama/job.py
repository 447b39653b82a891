"""One request inside the engine: its tokens so far, and the events that they have become."""

import asyncio
import codecs
import time

import numpy as np

from umox_lanes.events import Ending, Event, Failed, Finished, Logprob, Reasoning, Text, Usage, join
from umox_lanes.llama.cache import Sequence
from umox_lanes.llama.prompt import Prompt
from umox_lanes.llama.sampling import Sampler
from umox_lanes.request import Priority
from umox_lanes.text.reader import Reader


class Job:
    def __init__(
        self, prompt: Prompt, max_tokens: int, priority: Priority, sampler: Sampler, reader: Reader
    ) -> None:
        self.prompt = prompt
        self.priority = priority
        self.sampler = sampler
        self.tokens = np.concatenate([prompt.tokens, np.zeros(max_tokens, np.int64)])
        self.length = len(prompt.tokens)
        self.sequence: Sequence | None = None
        """Its place in memory, while it has a slot."""
        self.checkpoints = set(prompt.marks)
        self.kept_at = 0
        """The last position from which the cache could resume it."""
        self.prefilled = 0
        """Prompt tokens that it computed itself."""
        self.queued_at: float | None = time.monotonic()
        self.events: list[Event] = []
        """Those not yet handed to `outbox`."""
        self.outbox: asyncio.Queue[list[Event]] = asyncio.Queue()
        self.has_spoken = False
        self.cancelled = False
        self.done = False
        self._reader = reader
        self._reasoning_tokens = 0
        self._logprobs: list[Logprob] = []
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    @property
    def computed(self) -> int:
        return self.sequence.computed if self.sequence else 0

    @property
    def pending(self) -> int:
        """Tokens to compute before the next can be sampled."""
        return self.length - self.computed

    @property
    def generated(self) -> int:
        return self.length - len(self.prompt.tokens)

    def accept(self, token: int, spelling: bytes, ends_turn: bool, logprob: Logprob | None) -> None:
        self.tokens[self.length] = token
        self.length += 1
        last = ends_turn or self.length == len(self.tokens)
        # Not flushed when cut: half a character is no character.
        events = self._reader.feed(self._utf8.decode(spelling, ends_turn), last)
        if events and isinstance(events[0], Reasoning):
            self._reasoning_tokens = self.generated
        self.events += self._with_logprobs(events, logprob) if logprob else events
        if stop := self._reader.stops.found:
            self._finish(Ending.STOP, stop)
        elif ends_turn:
            self._finish(Ending.TOOL_CALLS if self._reader.calls else Ending.STOP)
        elif last:
            self._finish(Ending.LENGTH)

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def end(self, event: Finished | Failed) -> None:
        self.events.append(event)
        self.done = True

    def _with_logprobs(self, events: list[Event], logprob: Logprob) -> list[Event]:
        """Give content the log probabilities of the tokens that spelled it, once it is released."""
        self._logprobs += [logprob] if logprob.token else []
        events = join(events)
        for index, event in enumerate(events):
            if isinstance(event, Text):
                first, missing = len(self._logprobs), len(event.text.encode())
                while first and missing > 0:
                    first -= 1
                    missing -= len(self._logprobs[first].token)
                events[index] = Text(event.text, tuple(self._logprobs[first:]))
        if events:
            self._logprobs.clear()
        return events

    def _finish(self, ending: Ending, stop: str = "") -> None:
        cached = max(0, self.prompt.size - self.prefilled)
        self.end(
            Finished(
                ending,
                Usage(self.prompt.size, self.generated, cached, self._reasoning_tokens),
                stop,
            )
        )
