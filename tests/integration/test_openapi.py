import re
import subprocess
import sys

from tests.support import ggufs
from tests.support.in_process import endpoint
from tests.support.processes import MINILM, llama_lane, onnx_lane
from tests.support.scripted import ScriptedLane
from umox_lanes.lane import Role

CHECKS = ("not_a_server_error", "status_code_conformance", "response_schema_conformance")


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(home, tmp_path):
    model = ggufs.write_random(tmp_path / "m.gguf", ggufs.Shape(layers=1))
    serving = home.configure(
        primary=llama_lane(model, context=256, slots=8, queue=256), embedding=onnx_lane(MINILM)
    ).serve()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{home.url[:-3]}/openapi.json"]
    command += [
        "--checks",
        ",".join(CHECKS),
        "--phases",
        "fuzzing",
        "--max-examples",
        "60",
        "--seed",
        "0",
    ]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert '"outcome":"length"' in serving.text()
    assert '"level":"error"' not in serving.text()


async def test_the_page_lists_every_path_needs_no_key_and_loads_nothing_from_outside():
    async with endpoint(ScriptedLane(Role.PRIMARY), api_key="k") as umox:
        page = await (await umox.http.get("/docs")).text()
        described = await (await umox.http.get("/openapi.json")).json()
    assert all(path in page for path in described["paths"])
    assert all(link.startswith(("#", "/")) for link in re.findall(r'(?:href|src)="(.*?)"', page))
    assert "//" not in page
