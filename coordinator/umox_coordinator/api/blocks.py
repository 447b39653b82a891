"""An answer as one block after another, for dialects that must close each before the next opens."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from umox_lanes.events import CallFragment, Event, Finished, Fragment, Logprob, Reasoning, Text


@dataclass(eq=False)
class Block:
    index: int
    first: Fragment
    """It tells the block's kind, and a call's id and name."""
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def takes(self, fragment: Fragment) -> bool:
        if isinstance(self.first, CallFragment) and isinstance(fragment, CallFragment):
            return self.first.index == fragment.index
        return type(self.first) is type(fragment)

    @property
    def is_whole(self) -> bool:
        """Whether it could end here. A call can once its arguments are JSON."""
        try:
            if isinstance(self.first, CallFragment):
                msgspec.json.decode(self.text, type=msgspec.Raw)
        except (ValueError, RecursionError):
            return False
        return True


class Step(NamedTuple):
    kind: Literal["open", "delta", "close"]
    block: Block
    text: str = ""
    logprobs: tuple[Logprob, ...] = ()


class Blocks:
    def __init__(self) -> None:
        self.all: list[Block] = []
        self._open: Block | None = None
        self._waiting: list[Fragment] = []
        """What a server interleaved with a call that is still open."""

    def feed(self, events: list[Event]) -> Iterator[Step]:
        for event in events:
            if isinstance(event, Fragment):
                yield from self._place(event)
            elif isinstance(event, Finished):
                while self._waiting:
                    yield from self._close()
                    waiting, self._waiting = self._waiting, []
                    for fragment in waiting:
                        yield from self._place(fragment)
                yield from self._close()

    def _place(self, fragment: Fragment) -> Iterator[Step]:
        block = self._open
        if block and not block.takes(fragment):
            if self._waiting or not block.is_whole:
                self._waiting.append(fragment)
                return
            block = None
        if not block:
            if isinstance(fragment, CallFragment) and not fragment.name:
                return  # blanks after arguments that were already whole
            yield from self._close()
            self._open = block = Block(len(self.all), fragment)
            self.all.append(block)
            yield Step("open", block)
        if text := fragment.text if isinstance(fragment, Text | Reasoning) else fragment.arguments:
            logprobs = fragment.logprobs if isinstance(fragment, Text) else ()
            block.pieces.append(text)
            block.logprobs += logprobs
            yield Step("delta", block, text, logprobs)

    def _close(self) -> Iterator[Step]:
        if block := self._open:
            self._open = None
            yield Step("close", block)
