"""The model names, in a shape that both OpenAI's and Anthropic's clients can read."""

from umox_coordinator.mesh import Mesh
from umox_coordinator.routing.policy import Policy
from umox_coordinator.routing.signals import model_names, read_signals
from umox_coordinator.status import usable_context
from umox_lanes.request import Json


def describe_models(mesh: Mesh, policy: Policy) -> Json:
    names = model_names(policy, [peer.name for peer in mesh.peers()])
    listed = [describe_model(name, mesh, policy) for name in names]
    paging = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"object": "list", "data": listed, **paging}


def describe_model(name: str, mesh: Mesh, policy: Policy) -> Json:
    """Every name is a model, since one that is not listed means `umox`."""
    context = usable_context(mesh.describe(), read_signals(name, {}, policy))
    openai = {"object": "model", "created": 0, "owned_by": "umox"}
    anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z", "display_name": name}
    return {"id": name, **openai, **anthropic, "context_length": context}
