"""Law 7: a marker in prompts is in no log, state file or status, whatever goes wrong."""

import json
import signal
from contextlib import suppress

import openai

from tests.support.processes import Home, llama_lane, wait_for
from tests.support.scripted import ScriptedServer

MARKER = "zebraquartz"
FAILURES = [
    [["status", 500, "Crashed on"]],
    [["status", 400, "Invalid"]],
    [["status", 400, "Over the maximum context length:"]],
    [["error"]],
    [["garbage"]],
    [["say", MARKER], ["error"]],
    [["say", MARKER], ["garbage"]],
    [["say", MARKER]],
    [["sleep", 30]],
    [["say", MARKER], ["die"]],
]


def test_a_marker_in_prompts_is_written_nowhere_on_either_host(home, tmp_path, real_model):
    server = ScriptedServer("big")
    reported = []

    def ask(model="umox", text=MARKER, **options):
        try:
            list(home.ask(model, text, **{"timeout": 2, "max_tokens": 2} | options).parse())
        except openai.APIError as error:
            if model == "umox-deep":  # these errors came from the other host
                reported.append(error.message)

    with Home(tmp_path / "workstation") as workstation:
        node = workstation.configure(deep=server.lane(command=server.command)).node()
        serving = home.configure(primary=llama_lane(), utility=llama_lane(context=256)).serve()
        home.run("pair", workstation.invite())
        for steps in FAILURES:
            # A success between failures keeps the lane from being skipped.
            assert home.ask("umox-deep", MARKER).headers["x-umox-lane"] == "deep"
            ask("umox-deep", stream=True, extra_body={"script": {"big": steps}})
        wait_for(lambda: "exited with code 3" in node.text())

        ask(MARKER, extra_headers={"x-umox-task": MARKER, "x-request-id": MARKER})
        ask(f"umox-deep-{MARKER}", extra_query={MARKER: MARKER})
        ask(extra_headers={"x-umox-priority": MARKER})
        ask(extra_headers={"origin": f"http://{MARKER}"})
        ask(messages=[{"role": MARKER, "content": MARKER}])
        ask("umox-title", f"{MARKER} " * 100)
        ask(text=f"{MARKER} " * 9000)
        ask(response_format={"type": "json_schema", "json_schema": {"schema": {"type": MARKER}}})
        ask(
            tools=[
                {"type": "function", "function": {"name": MARKER, "parameters": {"$ref": MARKER}}}
            ]
        )
        with suppress(openai.NotFoundError):
            home.client.get(f"/{MARKER}", cast_to=object)
        for role, model in [("utility", "umox-title"), ("primary", "umox")]:
            stream = home.ask(
                model, MARKER, stream=True, max_tokens=4000, logit_bias={2: -100}
            ).parse()
            serving.worker(role).send_signal(signal.SIGABRT)
            with suppress(openai.APIError):
                list(stream)
        node.kill()
        ask("umox-deep")
        home.wait_for_lane("primary", state="ready")
        shown = json.dumps([home.status(), reported]) + home.run("status").stdout
        written = home.everything_written() + workstation.everything_written()

    log = [json.loads(line) for line in (home.folder / "logs/serve.log").read_text().splitlines()]
    outcomes = {line["outcome"] for line in log if line["event"] == "request"}
    assert outcomes >= {"cancelled", "lane_failed", "engine_refused", "context_length_exceeded"}
    assert MARKER not in shown
    assert MARKER.encode() not in written
