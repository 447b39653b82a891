"""Turns a config's `model` into files on this disk, downloading and importing if need be."""

import hashlib
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from umox_lanes.errors import UserError
from umox_lanes.lane import Role
from umox_lanes.settings import EMBEDDING_GRAPHS

HUB_PREFIX = "hf:"
_HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:/(.+\.gguf))?")
_HUB_FOLDER = re.compile(r"hf:([\w.-]+/[\w.-]+)((?:/\w[\w.-]*)*)")
_SPLIT = re.compile(r"-00001-of-(\d{5})\.gguf$")
_DESCRIPTIONS = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.*"]
_WEIGHTS = ["model*.safetensors"]


def check_model(name: str, folder: Path) -> None:
    """All that can be known without the network. Raises `UserError`."""
    if name.startswith(HUB_PREFIX):
        if not _HUB_NAME.fullmatch(name):
            raise UserError("Write hf:OWNER/REPO/FILE.gguf, or hf:OWNER/REPO for a checkpoint.")
        return
    path = _local(name, folder)
    if path.is_dir():
        return
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UserError(f"{str(path)!r}: {error.strerror}. Give a GGUF's path, or hf:….") from None
    if magic != b"GGUF":
        raise UserError(f"{path} is not a GGUF file. Download it again, or choose another.")


def fetch_model(name: str, folder: Path) -> Path:
    """A relative path is taken from `folder`. Raises `UserError`."""
    if not (found := _HUB_NAME.fullmatch(name)):
        path = _local(name, folder)
        return _imported(path, path.name) if path.is_dir() else path
    repo, file = found.groups()
    if file:
        return _download(repo, _with_other_parts(file))
    return _imported(_download_checkpoint(repo), repo.partition("/")[2])


def check_package(name: str, folder: Path) -> None:
    """As `check_model`, for the folder of an ONNX model."""
    if name.startswith(HUB_PREFIX):
        if not _HUB_FOLDER.fullmatch(name):
            raise UserError("Write hf:OWNER/REPO, or hf:OWNER/REPO/FOLDER.")
    elif not (path := _local(name, folder)).is_dir():
        raise UserError(f"{str(path)!r} is not a folder. Give the model's folder, or hf:….")


def fetch_package(role: Role, name: str, folder: Path) -> Path:
    if not (found := _HUB_FOLDER.fullmatch(name)):
        return _local(name, folder)
    from huggingface_hub.constants import HF_ASSETS_CACHE

    repo, inside = found[1], found[2].lstrip("/")
    # Repositories hold many variants of a graph. An embedding lane needs the plain one.
    plain = ["*.json", *(f"{graph}*" for graph in EMBEDDING_GRAPHS)]
    patterns = [posixpath.join(inside, p) for p in (plain if role is Role.EMBEDDING else ["*"])]
    # Written last, since the cache alone cannot tell a whole download from an interrupted one.
    receipt = Path(HF_ASSETS_CACHE, "umox", _key([repo, patterns]))
    if receipt.is_file() and (known := Path(receipt.read_text("utf-8"))).is_dir():
        return known
    from huggingface_hub import snapshot_download

    with _downloading(repo):
        path = Path(snapshot_download(repo, allow_patterns=patterns), inside)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.with_suffix(".partial").write_text(str(path), "utf-8")
        receipt.with_suffix(".partial").replace(receipt)
    return path


def _key(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _local(name: str, folder: Path) -> Path:
    return folder / Path(name).expanduser()


def _with_other_parts(file: str) -> list[str]:
    parts = int(found[1]) if (found := _SPLIT.search(file)) else 1
    return [_SPLIT.sub(rf"-{part:05}-of-\1.gguf", file) for part in range(1, parts + 1)]


def _download(repo: str, files: list[str]) -> Path:
    """Returns the first file. What is cached is used without touching the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(file: str) -> str:
        if isinstance(cached := try_to_load_from_cache(repo, file), str):
            return cached
        with _downloading(repo):
            return hf_hub_download(repo, file)

    first, *_ = map(fetch, files)
    return Path(first)


def _download_checkpoint(repo: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if isinstance(config := try_to_load_from_cache(repo, "config.json"), str):
        folder = Path(config).parent
        if _import_path(folder, repo.partition("/")[2]).exists():
            return folder
    from umox_lanes.llama import checkpoint

    with _downloading(repo):
        checkpoint.check(Path(snapshot_download(repo, allow_patterns=_DESCRIPTIONS)))
        return Path(snapshot_download(repo, allow_patterns=_WEIGHTS))


@contextmanager
def _downloading(repo: str) -> Iterator[None]:
    print(f"Downloading {repo} from Hugging Face.", file=sys.stderr)
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        fix = "Check the name, the network and the free disk space."
        raise UserError(f"Cannot download {repo}: {cause.rstrip('.')}. {fix}") from None


def _import_path(checkpoint: Path, name: str) -> Path:
    """Beside the Hugging Face cache, under a key that changes when the weights do."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    shards = [(shard.name, shard.stat()) for shard in sorted(checkpoint.glob(_WEIGHTS[0]))]
    facts = [str(checkpoint), *((name, s.st_size, s.st_mtime_ns) for name, s in shards)]
    return Path(HF_ASSETS_CACHE, "umox", _key(facts), f"{name}.gguf")


def _imported(folder: Path, name: str) -> Path:
    target = _import_path(folder, name)
    if target.exists():
        return target
    from filelock import FileLock

    from umox_lanes.llama import checkpoint

    checkpoint.check(folder)
    partial = target.with_suffix(".partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):  # `serve` and `node` may start together
            if not target.exists():
                print(f"Importing {name} to GGUF. This happens once.", file=sys.stderr)
                try:
                    checkpoint.import_checkpoint(folder, partial)
                    partial.replace(target)
                finally:
                    partial.unlink(missing_ok=True)
    except (OSError, KeyError, ValueError) as error:
        raise UserError(f"Cannot import {folder}: {error}. Check it, and the disk space.") from None
    return target
