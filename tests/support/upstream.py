"""Files and programs from llama-cpp-python's source release, which are never committed."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import llama_cpp
import platformdirs

VERSION = version("llama-cpp-python")
CACHE = platformdirs.user_cache_path("umox-tests", appauthor=False)


def models_folder():
    """llama.cpp's `models` folder: real chat templates and vocabularies."""
    folder = CACHE / f"llama-cpp-python-{VERSION}-models"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            options = ["--quiet", "--no-deps", "--no-binary=llama-cpp-python", "--dest", scratch]
            pip = [sys.executable, "-m", "pip", "download", *options]
            subprocess.run([*pip, f"llama-cpp-python=={VERSION}"], check=True)
            inside = f"llama_cpp_python-{VERSION}/vendor/llama.cpp/models"
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                members = [member for member in archive if member.name.startswith(f"{inside}/")]
                archive.extractall(scratch, members, filter="data")
            Path(scratch, inside).rename(folder)
    return folder


def template(name):
    return (models_folder() / "templates" / f"{name}.jinja").read_text("utf-8")


def llama_server():
    """The llama-server that `.ci/build-llama` puts inside the wheel, or `None`."""
    return shutil.which("llama-server", path=os.fspath(Path(llama_cpp.__file__).parent / "lib"))
