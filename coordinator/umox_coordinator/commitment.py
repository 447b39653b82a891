"""Law 5, as a state machine with no socket or clock: an answer never mixes two lanes.

trying the routed lane ──failed──▶ trying primary ──failed──▶ refused
         │                               │
         └──────── first byte ───────────┴──▶ committed ──▶ finished, or broken off
"""

from umox_coordinator import refusals
from umox_coordinator.refusals import Refusal
from umox_lanes.events import Event, Failed, Fault, Finished, Started
from umox_lanes.lane import Role

# Not embedding: another model's vectors would not match those already stored.
STOOD_IN_FOR = (Role.UTILITY, Role.DEEP)

_CAUSES = {Fault.TOO_LONG: "unable", Fault.UNSUPPORTED: "unable"}


class Commitment:
    def __init__(self, routed: Role, streaming: bool) -> None:
        self.routed = routed
        self.lane = routed
        """The lane whose events `receive` now expects."""
        self.committed = False
        self.started: Started | None = None
        self.outcome: Finished | Refusal | None = None
        self._streaming = streaming
        self._held: list[Event] = []
        self._first_failure: Failed | None = None

    @property
    def fallback_cause(self) -> str | None:
        failed = self._first_failure
        return _CAUSES.get(failed.fault, failed.fault.value) if failed else None

    def receive(self, events: list[Event]) -> list[Event]:
        """Returns the fragments, and at last the `Finished`, that may now go to the client."""
        for event in events:
            if isinstance(event, Started):
                self.started = event
            elif isinstance(event, Failed):
                self._fail(event)
                break
            else:
                self._held.append(event)
                if isinstance(event, Finished) and not event.more:
                    self.outcome = event
                    break
        if self._held and (self._streaming or self.outcome):
            self.commit()
            released, self._held = self._held, []
            return released
        return []

    def commit(self) -> None:
        """A byte is going out. From here on, nothing is retried."""
        self.committed = True

    def _fail(self, failed: Failed) -> None:
        started = self.started is not None
        if self.committed:
            self.outcome = refusals.for_failure(self.lane, failed, started=True)
            return
        self._held.clear()
        if self._first_failure:
            self.outcome = refusals.after_fallback(
                self.routed, self._first_failure, failed, started
            )
        elif self.lane not in STOOD_IN_FOR or failed.fault is Fault.REFUSED:
            self.outcome = refusals.for_failure(self.lane, failed, started)
        else:
            self._first_failure, self.lane, self.started = failed, Role.PRIMARY, None
