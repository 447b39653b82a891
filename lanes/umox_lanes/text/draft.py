"""An answer in the making: logits go in, and events come out."""

import codecs

from umox_lanes.events import Ending, Event, Failed, Finished, Logprob, Reasoning, Text, Usage, join
from umox_lanes.text.prompt import Prompt
from umox_lanes.text.reader import Reader
from umox_lanes.text.sampling import Ids, Logits, Sampler, log_probabilities, top_k


class Draft:
    def __init__(
        self,
        prompt: Prompt,
        max_tokens: int,
        sampler: Sampler,
        reader: Reader,
        spellings: list[bytes],
        endings: frozenset[int],
    ) -> None:
        self.prompt = prompt
        self.max_tokens = max_tokens
        self.sampler = sampler
        self.prefilled = 0
        """How much of the prompt the engine had to compute. The rest was cached."""
        self.generated = 0
        self.events: list[Event] = []
        """Those not yet taken."""
        self.done = False
        self._reader = reader
        self._spellings = spellings
        self._endings = endings
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._reasoning_tokens = 0
        self._logprobs: list[Logprob] = []

    def extend(self, logits: Logits) -> int:
        """Choose the next token from the whole vocabulary's logits, which are changed in place."""
        if (alternatives := self.sampler.logprobs) is None:
            return self._accept(self.sampler.pick(logits), None)
        odds, token = log_probabilities(logits), self.sampler.pick(logits)
        best = top_k(odds, alternatives) if alternatives else ()
        top = tuple(Logprob(self._spellings[other], float(odds[other])) for other in best)
        return self._accept(token, Logprob(self._spellings[token], float(odds[token]), top))

    def extend_from(self, shortlist: Ids, logits: Logits) -> int:
        return self._accept(self.sampler.pick_from(shortlist, logits), None)

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def end(self, event: Finished | Failed) -> None:
        self.events.append(event)
        self.done = True

    def _accept(self, token: int, logprob: Logprob | None) -> int:
        self.generated += 1
        ends_turn = token in self._endings
        last = ends_turn or self.generated == self.max_tokens
        # Not flushed when cut: half a character is no character.
        events = self._reader.feed(self._utf8.decode(self._spellings[token], ends_turn), last)
        if events and isinstance(events[0], Reasoning):
            self._reasoning_tokens = self.generated
        self.events += self._with_logprobs(events, logprob) if logprob else events
        if stop := self._reader.stops.found:
            self._finish(Ending.STOP, stop)
        elif ends_turn:
            self._finish(Ending.TOOL_CALLS if self._reader.calls else Ending.STOP)
        elif last:
            self._finish(Ending.LENGTH)
        return token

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
