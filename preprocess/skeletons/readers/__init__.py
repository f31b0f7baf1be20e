"""Skeleton file formats. A reader turns a file's bytes and the frame rate into a Skeleton."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.skeletons.schema import Skeleton

from . import arrays, lcrnet, npy, ntu, text_rows


@dataclass(frozen=True)
class Format:
    read: Callable[[bytes, float], Skeleton]
    layout: str = ""  # empty where the file does not tell
    frame_rate: float | None = None  # None where the format has no usual one
    body_centred: bool = False  # otherwise in the sensor's space


FORMATS = {
    "lcrnet": Format(lcrnet.read, "lcrnet13", 20, body_centred=True),
    "ntu": Format(ntu.read, "kinect25", 30),
    "pku": Format(text_rows.read_pku, "kinect25", 30),
    "utkinect": Format(text_rows.read_utkinect, "kinect20", 60),
    "nucla": Format(arrays.read_nucla, "kinect20", 30),
    "utd": Format(arrays.read_utd, "kinect20-utd", 30),
    "npy": Format(npy.read),
}
ASSUMED_FPS = 30.0


def read_skeleton(source: Source, name: str = "", frame_rate: float | None = None) -> tuple[Skeleton, Format]:
    """Read a file of the named format or, without a name, of the format that its content shows."""
    data: Any = source.read().removeprefix(b"\xef\xbb\xbf")
    with errors_about(source, ValueError, msgspec.DecodeError, RecursionError), np.errstate(all="ignore"):
        if not data or data.isspace():
            raise SmarthomeError("the file is empty")
        if name and name not in FORMATS:
            raise SmarthomeError(f"unknown skeleton format {name}; use one of {', '.join(FORMATS)}")
        format = FORMATS[name or _recognise(data)]
        if format is FORMATS["npy"]:
            data = bytearray(data)  # the array is then used where it lies, which a long recording needs
        return format.read(data, frame_rate or format.frame_rate or ASSUMED_FPS), format


def formats_of(files: list[Source]) -> list[str]:
    """The formats with a rate of their own among these files, judging each suffix by its first readable file."""
    by_suffix: dict[str, str] = {".npy": "npy"}
    for file in files:
        if (suffix := Path(file.name).suffix.lower()) not in by_suffix:
            with suppress(SmarthomeError):
                format = read_skeleton(file)[1]
                by_suffix[suffix] = next(name for name in FORMATS if FORMATS[name] is format)
    return sorted({name for name in by_suffix.values() if FORMATS[name].frame_rate})


def layout_of(files: list[Source]) -> str:
    """The first readable file's own layout."""
    errors = []
    for file in files:
        try:
            skeleton, format = read_skeleton(file)
        except SmarthomeError as error:
            errors.append(error)
            continue
        if format.layout:
            return format.layout
        count = skeleton.joints.shape[2]
        fitting = [name for name, layout in LAYOUTS.items() if len(layout.joints) == count] or list(LAYOUTS)
        raise SmarthomeError(f"{file}: does not name its {count} joints. Pass --layout {'|'.join(fitting)}")
    raise errors[0]


def _recognise(data: bytes) -> str:
    if data.startswith(b"\x93NUMPY"):
        return "npy"
    if data.startswith(b"MATLAB"):
        return "utd"
    if data[:64].lstrip().startswith(b"{"):
        return "nucla" if b'"skeletons"' in data else "lcrnet"
    first = next(re.finditer(rb"\S[^\r\n]*", data)).group().strip()
    if name := "ntu" if first.isdigit() else {61: "utkinect", 150: "pku"}.get(len(first.split())):
        return name
    raise SmarthomeError("not a skeleton file of any supported format; see docs/your-data.md")
