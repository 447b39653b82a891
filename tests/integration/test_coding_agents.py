"""Real coding agents, set up from `umox connect` alone. Opt in with `pytest -m agents`.

They must be on the PATH: npm install @openai/codex opencode-ai @anthropic-ai/claude-code
"""

import os
import shutil
import subprocess

import pytest

from tests.support import ggufs, upstream
from tests.support.processes import llama_lane
from tests.support.scripted import ScriptedServer

pytestmark = [pytest.mark.agents, pytest.mark.timeout(600)]

QUIET = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
QUIET_CODEX = [
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "features.plugins=false",
]
DONE = [["say", "All done."], ["finish", "stop"]]


class Agent:
    def __init__(self, name, home, folder):
        self.name, self._home = name, home
        self._own_home, self.project = folder / "user", folder / "project"
        self.project.mkdir()
        (self.project / "notes.txt").write_text("old\n")
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, check=True)

    def connect(self, *options, warning=None):
        done = self._home.run("connect", self.name, *options)
        assert warning in done.stderr if warning else "Warning" not in done.stderr
        path = self._own_home / done.stderr.split("~/")[1].split(":")[0]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(done.stdout)

    def run(self, task, again=False):
        settings = [word for setting in QUIET_CODEX for word in ("-c", setting)]
        program, *arguments = {
            "codex": [
                "codex",
                *settings,
                "exec",
                "-s",
                "danger-full-access",
                *["resume", "--last"] * again,
            ],
            "opencode": ["opencode", "run", *["--continue"] * again],
            "claude-code": [
                "claude",
                "--permission-mode",
                "acceptEdits",
                *["--continue"] * again,
                "-p",
            ],
        }[self.name]
        assert shutil.which(program), f"{program} is not on the PATH"
        env = {"PATH": os.environ["PATH"], "HOME": str(self._own_home), **QUIET}
        done = subprocess.run(
            [program, *arguments, task],
            cwd=self.project,
            env=env | {"PWD": str(self.project)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=280,
        )
        return done.stdout

    def edit(self):
        """The answers with which a model would have this agent change the notes."""
        path = str(self.project / "notes.txt")
        calls = {
            "codex": [("exec_command", {"cmd": "echo new > notes.txt"})],
            "opencode": [
                ("read", {"filePath": path}),
                ("write", {"filePath": path, "content": "new\n"}),
            ],
            "claude-code": [
                ("Read", {"file_path": path}),
                ("Write", {"file_path": path, "content": "new\n"}),
            ],
        }[self.name]
        return [[["call", *call], ["finish", "tool_calls"]] for call in calls]


@pytest.fixture(params=["codex", "opencode", "claude-code"])
def agent(request, home, tmp_path):
    return Agent(request.param, home, tmp_path)


@pytest.fixture
def servers(home):
    servers = {role: ScriptedServer(role, 65536) for role in ("primary", "utility", "deep")}
    home.configure(**{role: s.lane(command=s.command) for role, s in servers.items()}).serve()
    return servers


@pytest.mark.parametrize("lane", ["primary", "deep"])
def test_an_agent_edits_a_file(agent, home, servers, lane):
    if lane == "deep":
        home.node()
        home.run("pair", home.invite(), "--allow-tools")
        home.wait_for_lane("deep", state="ready")
    agent.connect("--model", "umox-deep" if lane == "deep" else "umox")
    servers[lane].plan(*agent.edit(), DONE)
    assert "All done." in agent.run("Update the notes.")
    assert (agent.project / "notes.txt").read_text() == "new\n"
    routes = [(request["lane"], request["outcome"]) for request in home.status()["recent"]]
    assert routes.count((lane, "tool_calls")) == len(agent.edit())
    if agent.name == "opencode":
        assert ("utility", "stop") in routes  # its title


def serve_with_room_for(home, context):
    server = ScriptedServer("primary", context)
    home.configure(primary=server.lane(command=server.command)).serve()
    return server


def outcomes(home):
    return [request["outcome"] for request in home.status()["recent"]]


def test_after_its_history_overflows_an_agent_compacts_or_stops(agent, home):
    server = serve_with_room_for(home, 65536)
    agent.connect()
    [[call, finish], *_] = agent.edit()
    server.plan([["say", "word " * 50_000], call, finish], DONE, DONE)
    said = agent.run("Update the notes.")[-2000:].lower()
    assert any(words in said for words in ("all done.", "too long", "ran out of room"))
    assert "context_length_exceeded" in outcomes(home)
    assert len(outcomes(home)) <= 8


def test_an_agent_whose_own_prompt_does_not_fit_is_told_so_and_stops(agent, home):
    serve_with_room_for(home, 4096)
    agent.connect(warning="too small")
    said = agent.run("Update the notes.")
    assert "Raise the lane's `context`" in said or "Prompt is too long" in said  # its own check
    assert len(outcomes(home)) <= 4


def test_on_the_llama_engine_a_second_turn_is_mostly_cached(agent, home, tmp_path):
    pieces = [b"Hm.", b"</think>", b"All done."]
    model = ggufs.write_scripted(tmp_path / "m.gguf", upstream.template("Qwen3.5-4B"), pieces)
    home.configure(primary=llama_lane(model, context=131072)).serve()  # a token for each byte
    agent.connect()
    assert "All done." in agent.run("Say that you are done.")
    assert "All done." in agent.run("And again.", again=True)
    *_, second = [r for r in home.status()["recent"] if r["priority"] == "interactive"]
    assert second["cached_tokens"] > 0.9 * second["prompt_tokens"] > 10_000
