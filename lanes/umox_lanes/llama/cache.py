"""One prefix cache for all requests: who holds which tokens, and what goes first when it's full.

Sequences share cells, so a copy costs no memory until the two part ways. Attention state can be
cut back to any shared prefix. Recurrent state cannot: a sequence then serves only a request that
continues all of it, and checkpoints are kept where requests are likely to part.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from umox_lanes.text.prompt import shared_length
from umox_lanes.text.vocabulary import Tokens

# An entry gives way from its end, so that the need for one cell doesn't cost a whole conversation.
EVICTION_STEP_TOKENS = 256


class Memory(Protocol):
    def copy(self, source: int, target: int) -> None: ...
    def cut(self, sequence: int, length: int) -> None: ...


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: Tokens
    computed: int = 0
    """How many of the tokens are in memory."""

    @property
    def held(self) -> Tokens:
        return self.tokens[: self.computed]


class PrefixCache:
    def __init__(self, memory: Memory, sequences: int, shortlisted: int, can_cut: bool) -> None:
        self.can_cut = can_cut
        self._memory = memory
        self._shortlisted = shortlisted
        self._free = set(range(sequences))
        self._running: list[Sequence] = []
        self._idle: list[Sequence] = []  # least recently used first

    def open(self, tokens: Tokens, shortlist: bool) -> Sequence:
        sequence = Sequence(self._take_id(shortlist), tokens)
        self._running.append(sequence)
        return sequence

    def close(self, sequence: Sequence) -> None:
        """What the sequence computed stays for later requests."""
        self._running.remove(sequence)
        if sequence.id < self._shortlisted:
            self.keep(sequence)
            self._release(sequence)
        elif self._adds_to_idle(sequence):
            self._idle.append(Sequence(sequence.id, sequence.held.copy(), sequence.computed))
        else:
            self._release(sequence)

    def keep(self, sequence: Sequence) -> None:
        """Keep a copy of the sequence as it stands."""
        if self._adds_to_idle(sequence):
            entry = Sequence(self._take_id(False), sequence.held.copy(), sequence.computed)
            self._memory.copy(sequence.id, entry.id)
            self._idle.append(entry)

    def catch_up(self, sequence: Sequence, limit: int, marks: Collection[int]) -> int:
        """Take over the longest prefix, up to `limit`, that any other sequence has computed.

        Returns the longest that one shares, which with recurrent state may be out of reach.
        """
        wanted = sequence.tokens[:limit]
        best, usable, longest = None, sequence.computed, 0
        for other in (*self._running, *self._idle):
            if other is sequence:
                continue
            shared = shared_length(other.held, wanted)
            longest = max(longest, shared)
            whole = shared == other.computed
            if shared > usable and (whole or self.can_cut):
                best, usable = other, shared
            if whole and shared in marks:
                self._touch(other)
        if best:
            self._memory.cut(sequence.id, 0)
            self._memory.copy(best.id, sequence.id)
            if usable < best.computed:
                self._memory.cut(sequence.id, usable)
            else:
                self._touch(best)
            sequence.computed = usable
        return longest

    def roll_back(self, sequence: Sequence) -> None:
        """Forget what an unfinished batch wrote."""
        sequence.computed = sequence.computed if self.can_cut else 0
        self._memory.cut(sequence.id, sequence.computed)

    def shrink(self) -> bool:
        """Give up part of the least recently used entry. False if there is none."""
        if not self._idle:
            return False
        entry = self._idle[0]
        length = entry.computed - EVICTION_STEP_TOKENS if self.can_cut else 0
        while length > 0 and entry.tokens[length - 1] < 0:  # never leave part of a picture
            length -= 1
        if length > 0:
            self._memory.cut(entry.id, length)
            entry.computed = length
        else:
            self._release(self._idle.pop(0))
        return True

    def _adds_to_idle(self, sequence: Sequence) -> bool:
        """Drop the entries that the sequence makes redundant. False if it is redundant itself."""
        for entry in self._idle.copy():
            shared = shared_length(entry.held, sequence.held)
            if shared == sequence.computed and (self.can_cut or shared == entry.computed):
                self._touch(entry)
                return False
            if shared == entry.computed and self.can_cut:
                self._idle.remove(entry)
                self._release(entry)
        return sequence.computed > 0

    def _take_id(self, shortlist: bool) -> int:
        while not (ids := [i for i in self._free if (i < self._shortlisted) == shortlist]):
            self._release(self._idle.pop(0))
        self._free.remove(chosen := min(ids))
        return chosen

    def _release(self, sequence: Sequence) -> None:
        self._memory.cut(sequence.id, 0)
        self._free.add(sequence.id)

    def _touch(self, sequence: Sequence) -> None:
        if sequence in self._idle:
            self._idle.remove(sequence)
            self._idle.append(sequence)
