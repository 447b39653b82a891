"""Law 5, through the dispatcher, for any order of events and failures."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import chat
from tests.support.scripted import FINISHED, ScriptedLane
from umox_coordinator.dispatch import Dispatch
from umox_coordinator.mesh import Mesh
from umox_coordinator.refusals import Refusal
from umox_coordinator.routing.facts import Facts
from umox_coordinator.routing.policy import Policy, RoutingSettings
from umox_coordinator.routing.rules import route
from umox_coordinator.routing.signals import Signals
from umox_lanes.events import Failed, Fault, Finished, Reasoning, Started, Text
from umox_lanes.lane import Peer, Role

POLICY = Policy(RoutingSettings())
PATIENCE_RUNS_OUT = object()


def scripts(name):
    """Any events in any batches, well formed or not, and the moment that a stream must commit."""
    events = st.sampled_from([Started(0.0), Text(name), Reasoning(name), FINISHED]) | st.builds(
        Failed, st.sampled_from(Fault)
    )
    return st.lists(
        st.lists(events, min_size=1, max_size=3) | st.just(PATIENCE_RUNS_OUT), max_size=5
    )


@given(
    st.sampled_from([Role.UTILITY, Role.DEEP]), scripts("other"), scripts("primary"), st.booleans()
)
def test_no_order_of_failures_gives_text_from_two_lanes(role, first, second, streaming):
    sent, committed_on = [], []

    class Playing(ScriptedLane):
        async def generate(self, request):
            self.requests.append(request)
            for step in first if self.info.role is role else second:
                if step is not PATIENCE_RUNS_OUT:
                    yield step
                elif streaming:
                    dispatch.commitment.commit()
                    committed_on.append(dispatch.commitment.lane)

    async def relay(events):
        sent.extend(events)
        committed_on.append(dispatch.commitment.lane)

    other, primary = Playing(role), Playing(Role.PRIMARY)
    mesh = Mesh({Role.PRIMARY: primary, Role.UTILITY: other}, lambda: [Peer("box", other, False)])
    signals = Signals(deep=True) if role is Role.DEEP else Signals(task="title")
    facts = Facts(chat("Hello"), signals, POLICY, False)
    dispatch = Dispatch(mesh, facts, route(facts), streaming)
    asyncio.run(dispatch.run(relay))

    commitment = dispatch.commitment
    speaker = "primary" if commitment.lane is Role.PRIMARY else "other"
    assert {event.text for event in sent if not isinstance(event, Finished)} <= {speaker}
    assert set(committed_on) <= {commitment.lane}
    assert len(other.requests) == 1
    assert len(primary.requests) == bool(commitment.fallback_cause) == (speaker == "primary")
    if isinstance(commitment.outcome, Refusal):
        assert FINISHED not in sent
        assert streaming or not sent
    else:
        assert sent.index(FINISHED) == len(sent) - 1
