"""Config mistakes, and the commands that need no running server."""

import json
import socket
import tomllib

import pytest

from tests.support import ggufs
from tests.support.processes import get_json, llama_lane
from umox import hosting
from umox.clients import CLIENTS
from umox.config import load_config
from umox_lanes.lane import Role
from umox_node import platform

LLAMA = '[lanes.primary]\nengine = "llama"\n'
OPENAI = '[lanes.primary]\nengine = "openai"\n'
STARTER = LLAMA + 'model = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"\n'
LOCAL_URL = 'url = "http://127.0.0.1:9/v1"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STARTER + "contxt = 4096", "lanes.primary.contxt: unknown key. Did you mean `context`?"),
        (
            STARTER + '[server]\nhost = "0.0.0.0"',
            "server.host: unknown key. The keys here are port",
        ),
        (STARTER + 'slots = "4"', "lanes.primary.slots: Expected `int`, got `str`"),
        (STARTER + "context = 4096\ncache_tokens = 512", "lanes.primary.cache_tokens: must hold"),
        (STARTER + '[routing]\ntasks = ["deep"]', "routing: `tasks` cannot hold a lane's name"),
        (STARTER + "slots = ", "Invalid value (at end of document)"),
        (LLAMA, "lanes.primary.model: is missing"),
        (LLAMA + 'model = "~/nowhere.gguf"', "lanes.primary.model: '/"),
        (LLAMA + 'model = "config.toml"', "is not a GGUF file"),
        (LLAMA + 'model = "hf:smol"', "lanes.primary.model: Write hf:OWNER/REPO"),
        (LLAMA + 'model = "C:\\Users\\a.gguf"', "Put a Windows path in single quotes"),
        (
            LLAMA + 'model = "C:\\new\\tiny.gguf"',
            "lanes.primary.model: In double quotes a backslash",
        ),
        (
            '[lanes.primary]\nengine = "vllm"',
            'lanes.primary.engine: unknown engine. Write "llama" or',
        ),
        ("[lanes.primry]", "lanes.primry: unknown key. Did you mean `primary`?"),
        ("", "lanes.primary: is missing. Add a [lanes.primary] table"),
        (
            OPENAI + 'model = "m"\nurl = "http://gpu.invalid/v1"',
            "lanes.primary.url: must be loopback",
        ),
        (OPENAI + LOCAL_URL + 'model = "gpt-oss:120b-cloud"', "Ollama's cloud models"),
        (
            OPENAI + LOCAL_URL + 'model = "m"\ncommand = ["no-such"]',
            "there is no program 'no-such'",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_config_mistake_gets_the_file_the_key_and_the_fix_in_one_line(home, text, words):
    (path := home.folder / "config.toml").write_text(text)
    done = home.run("serve", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith(f"umox: {path}: ")
    assert words in done.stderr


def test_a_port_in_use_is_reported_before_any_model_loads(home):
    with socket.create_server(("127.0.0.1", home.port)):
        done = home.run("serve", "--profile", "starter", check=False)
    assert f"server.port: port {home.port} is in use" in done.stderr
    assert "lane_ready" not in done.stderr


def test_a_broken_primary_stops_the_start_but_a_broken_utility_does_not(home):
    model = ggufs.write_random(home.folder / "good.gguf", ggufs.Shape())
    (home.folder / "cut.gguf").write_bytes(model.read_bytes()[:20_000])
    done = home.configure(primary=llama_lane("cut.gguf")).run("serve", check=False)
    assert "lanes.primary: llama.cpp cannot load" in done.stderr
    home.configure(primary=llama_lane("good.gguf"), utility=llama_lane("cut.gguf")).serve()
    assert get_json(f"http://127.0.0.1:{home.port}/health") == {"status": "ok"}
    assert home.ask("umox-title").headers["x-umox-fallback"] == "utility; cause=unreachable"


def test_a_config_saved_by_notepad_reads_as_a_clean_one(tmp_path):
    text = LLAMA + "model = 'C:\\Modèles\\my model.gguf'\n"
    (tmp_path / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert (
        load_config(tmp_path / "a.toml").settings.lanes.primary.model
        == "C:\\Modèles\\my model.gguf"
    )


@pytest.mark.parametrize(
    ("cores", "given", "threads"), [(7, {}, [4, 3]), (8, {"threads": 2}, [6, 2]), (1, {}, [1, 1])]
)
def test_lanes_on_one_cpu_split_its_cores(home, monkeypatch, cores, given, threads):
    monkeypatch.setattr(platform, "usable_cores", lambda: cores)
    home.configure(primary=llama_lane("a.gguf"), utility=llama_lane("b.gguf", **given))
    config = load_config(home.folder / "config.toml")
    lanes = hosting.fetch_lanes(config, config.lanes(Role.PRIMARY, Role.UTILITY))
    assert [lane.threads for lane in lanes.values()] == threads


def test_explain_names_the_lane_the_reason_and_the_marker(home):
    printed = home.run("explain", "--model", "umox-deep", "Plan a wire", "transfer").stdout
    assert all(word in printed for word in ("primary", "high_risk", "marker:   wire transfer"))
    found = json.loads(home.run("explain", "--task", "title", "--json", input="Hello").stdout)
    assert (found["lane"], found["reason"]) == ("utility", "task")


def test_status_says_what_to_do_when_nothing_runs(home):
    assert "Start `umox serve`" in home.run("status", check=False).stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_connect_fills_in_the_real_settings_with_no_server_running_and_writes_nothing(home, client):
    server = {"server": {"port": home.port, "api_key": 'se"cret'}}
    before = home.configure(server, primary=llama_lane(context=65536)).everything_written()
    done = home.run("connect", client, "--docker")
    assert f"http://host.docker.internal:{home.port}" in done.stdout
    assert "cret" in done.stdout
    assert "umox-utility" in done.stdout or client == "codex"  # it has no small model
    assert "--network host" in done.stderr
    assert "Warning" not in done.stderr
    assert home.everything_written() == before
    parse = {"codex": tomllib.loads, "opencode": json.loads, "claude-code": json.loads}
    if client in parse:
        assert "65536" in str(parse[client](done.stdout))
