"""Regenerates the Python code for lane.proto: `python proto/generate.py`."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

OUTPUTS = [f"--{kind}_out=." for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
# protoc finds the two mypy plugins on the PATH.
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

subprocess.run(
    [sys.executable, "-m", "grpc_tools.protoc", "-I.", *OUTPUTS, "umox_proto/lane.proto"],
    cwd=Path(__file__).parent,
    env=os.environ | {"PATH": PATH},
    check=True,
)
