"""Downloading and loading network weights without running code from the file."""

import hashlib
import http.client
import os
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from smarthome.data_manifests import SmarthomeError

from . import limits
from .atomic import replacing
from .errors import errors_about, log

RETRY_PAUSES_S = (1.0, 4.0)


def cache_folder() -> Path:
    """Torch's own, so that weights which torchvision has fetched are not fetched again."""
    torch_home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "torch"
    return Path(torch_home).expanduser() / "hub" / "checkpoints"


def download(url: str, name: str, is_genuine: Callable[[Path], bool], otherwise: str) -> Path:
    """The cached copy of `url`. `otherwise` tells the user what to do if it cannot be had."""
    path = cache_folder() / name
    if path.exists() and is_genuine(path):
        return path
    log.info(f"Downloading {url}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, errors_about(url, http.client.HTTPException):
            _fetch(url, partial)
            if not is_genuine(partial):
                raise SmarthomeError("what arrived does not have the expected checksum")
    except (SmarthomeError, OSError) as error:
        raise SmarthomeError(f"could not download {error.__cause__ or error}. {otherwise}") from error
    return path


def _fetch(url: str, path: Path) -> None:
    for pause_s in (*RETRY_PAUSES_S, None):
        try:
            with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
                shutil.copyfileobj(response, file)
                if missing := getattr(response, "length", 0):  # reading in blocks does not raise this itself
                    raise http.client.IncompleteRead(b"", missing)
            return
        except (OSError, http.client.HTTPException) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429
            if refused or pause_s is None:
                raise
            log.warning(f"{error}; trying again in {pause_s:g} s")
            time.sleep(pause_s)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def git_blob_id(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def load_tensors(path: Path) -> dict[str, Any]:
    """A state dict from a .safetensors file or a torch checkpoint."""
    import safetensors.torch
    import torch

    with errors_about(path):
        limits.refuse_above(path.stat().st_size, limits.WEIGHTS_FILE_BYTES, "bytes")
        try:
            if path.suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # unpickling a damaged file can raise anything
            raise SmarthomeError("damaged, or holds more than tensors; code in a weights file is never run") from error
        if isinstance(state, dict):
            state = state.get("model", state.get("state_dict", state))
        if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
            raise SmarthomeError("not a state dict of tensors")
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def load_all_weights(network: Any, state: dict[str, Any], origin: object) -> None:
    """Every weight must come from the file: a network is never left partly untrained."""
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n", 1)[-1].split())[:200]
        raise SmarthomeError(f"{origin}: these weights do not fit {type(network).__name__}: {detail}") from error
