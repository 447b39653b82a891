"""Decides what each batch computes: who has a slot, and whose prefill comes next."""

from typing import NamedTuple

from umox_lanes.events import Started
from umox_lanes.line import Line
from umox_lanes.llama.cache import PrefixCache, Sequence
from umox_lanes.llama.job import Job
from umox_lanes.text.prompt import shared_length

# Fewer tokens than this are cheaper to compute twice than to spend a batch on sharing.
WORTH_SHARING_TOKENS = 24
# A prefill this short goes ahead of longer ones: it delays them by a fraction of one batch.
SHORT_PREFILL_TOKENS = 256
# On a CPU, attention is computed in tiles of this many tokens. A smaller batch takes a path that
# is several times slower a token, so no chunk should leave one behind.
TILE_TOKENS = 64


class Work(NamedTuple):
    job: Job
    sequence: Sequence
    size: int


class Scheduler:
    def __init__(self, cache: PrefixCache, slots: int, shortlists: bool) -> None:
        self._cache = cache
        self._slots = slots
        self._shortlists = shortlists
        self._line: Line[Job] = Line()
        self._fitting = slots
        """How many jobs the pool is known to hold at once."""

    @property
    def jobs(self) -> list[Job]:
        return self._line.interactive + self._line.background

    def add(self, job: Job) -> None:
        self._line.add(job, job.priority)

    def remove(self, job: Job) -> None:
        self._line.remove(job)
        if job.sequence:
            self._fitting = self._slots
        self._pause(job)

    def is_urgent(self, job: Job) -> bool:
        return job in self._line.interactive

    def seat(self, now: float) -> list[Job]:
        """The jobs that advance now. While any is interactive, background jobs are paused."""
        order = self._line.order(now)
        chosen = (self._line.interactive or order)[: self._fitting]
        for job in chosen:
            if job.sequence:
                continue
            if len(seated := [other for other in order if other.sequence]) == self._slots:
                self._pause(seated[-1])
            shortlist = self._shortlists and job.draft.sampler.can_use_shortlist
            job.sequence = self._cache.open(job.tokens, shortlist)
            if job.queued_at is not None:
                job.draft.events.append(Started(now - job.queued_at))
                job.queued_at = None
        return chosen

    def plan(self, chosen: list[Job], budget: int) -> list[Work]:
        """One token for each job that is answering, then up to `budget` tokens of prefill."""
        seated = [(job, job.sequence) for job in chosen if job.sequence]
        for job, sequence in seated:
            if job.pending > 1 and job.may_use_cache:
                self._catch_up(job, sequence)
        batch = [Work(job, sequence, 1) for job, sequence in seated if job.pending == 1]
        prefilling = [(job, sequence) for job, sequence in seated if job.pending > 1]
        prefilling.sort(key=lambda pair: pair[0].pending > SHORT_PREFILL_TOKENS)
        ahead: list[Job] = []
        for job, sequence in prefilling:
            if budget > 0 and not any(_leads(other, job) for other in ahead):
                batch.append(Work(job, sequence, self._next_stop(job, budget) - job.computed))
                budget -= batch[-1].size
            ahead.append(job)
        return batch

    def advance(self, work: Work) -> None:
        job = work.job
        work.sequence.computed += work.size
        if job.pending and job.computed in self._checkpoints(job):
            self._cache.keep(work.sequence)
            job.kept_at = job.computed

    def make_room(self) -> bool:
        """Free cells: from the cache, or else from the last job in line. False if none can be."""
        if self._cache.shrink():
            return True
        *others, last = [job for job in self.jobs if job.sequence]
        if others:
            if self.is_urgent(last) or not self._line.interactive:
                self._fitting = len(others)
            self._pause(last)
        return bool(others)

    def _pause(self, job: Job) -> None:
        """Its state goes to the cache, where it will find it again as any request would."""
        if job.sequence:
            self._cache.close(job.sequence)
            job.sequence, job.may_use_cache = None, True

    def _catch_up(self, job: Job, sequence: Sequence) -> None:
        before = job.computed
        # Where this request parts from a cached one, the next is likely to part too.
        job.checkpoints.add(self._cache.catch_up(sequence, job.length - 1, job.prompt.marks))
        if job.computed != before or not before:
            job.kept_at = job.computed

    def _next_stop(self, job: Job, budget: int) -> int:
        if picture := job.prompt.pictures.get(job.computed):
            return job.computed + picture.positions
        if budget < job.pending and budget >= TILE_TOKENS:
            budget = max(TILE_TOKENS, min(budget, job.pending - TILE_TOKENS))
        stops = [job.length, job.computed + budget, *job.prompt.pictures, *self._checkpoints(job)]
        return min(stop for stop in stops if stop > job.computed)

    def _checkpoints(self, job: Job) -> list[int]:
        """Where recurrent state must be kept, for later requests and for those now waiting."""
        if self._cache.can_cut:
            return []
        waiting = [other for other in self.jobs if other is not job and other.pending > 1]
        wanted = job.checkpoints | {_shared(job, other) for other in waiting}
        return [at for at in wanted if at >= job.kept_at + WORTH_SHARING_TOKENS]


def _shared(job: Job, other: Job) -> int:
    return shared_length(job.tokens[: job.length], other.tokens[: other.length - 1])


def _leads(leader: Job, follower: Job) -> bool:
    """Whether the leader is about to compute what the follower needs."""
    shared = _shared(leader, follower)
    return shared > leader.computed and shared >= follower.computed + WORTH_SHARING_TOKENS
