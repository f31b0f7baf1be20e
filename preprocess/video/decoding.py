"""Decoding video as a stream of upright, timed frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io import limits
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import ZIP_ERRORS, Source

from .containers import demuxer_for

Region = tuple[int, int, int, int]  # x0, y0, x1, y1
_PLANAR_420 = ("yuv420p", "yuvj420p")
# These containers describe their streams, so probing, which decodes several frames, is cut short.
_OPTIONS = {"protocol_whitelist": "none", "max_pixels": str(limits.SIDE_PX**2), "probesize": "32"}


@cache
def _use_one_thread() -> None:
    """Work is shared out by clip, so threads within one would only compete for the same cores."""
    cv2.setNumThreads(1)


class _Display:
    """How stored pictures become upright ones of the first frame's size."""

    def __init__(self, first: av.VideoFrame) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self.transposed = abs(b) > abs(a)
        self.step_x, self.step_y = (-1 if value < 0 else 1 for value in ((c, b) if self.transposed else (a, d)))
        self.as_stored = not self.transposed and self.step_x == self.step_y == 1
        self.stored_size = (first.width, first.height)
        self.size = (first.height, first.width) if self.transposed else self.stored_size
        self.converters: dict[str, VideoReformatter] = {}

    def convert(self, picture: av.VideoFrame, format: str, size: tuple[int, int]) -> np.ndarray:
        converter = self.converters.setdefault(format, VideoReformatter())
        return converter.reformat(picture, *size, format, threads=1).to_ndarray()

    def upright(self, image: np.ndarray) -> np.ndarray:
        if self.as_stored:
            return image
        return np.ascontiguousarray(
            (image.swapaxes(0, 1) if self.transposed else image)[:: self.step_y, :: self.step_x]
        )


@dataclass(frozen=True)
class Frame:
    """A decoded picture. It is converted only when, and where, it is asked for."""

    index: int
    time_s: float
    _picture: av.VideoFrame
    _display: _Display

    @property
    def size(self) -> tuple[int, int]:
        """Upright width and height."""
        return self._display.size

    def rgb(self, region: Region | None = None) -> np.ndarray:
        display, (width, height) = self._display, self.size
        x0, y0, x1, y1 = region or (0, 0, width, height)
        if (x1 - x0) * (y1 - y0) < width * height / 2 and self._is_plain() and width % 2 == height % 2 == 0:
            # Chroma covers pairs of pixels, so the part that is converted starts and ends on even ones.
            left, top, right, bottom = x0 & ~1, y0 & ~1, (x1 + 1) & ~1, (y1 + 1) & ~1
            part = display.convert(self._part(left, top, right, bottom), "rgb24", (right - left, bottom - top))
            return part[y0 - top : y1 - top, x0 - left : x1 - left]
        return display.upright(display.convert(self._picture, "rgb24", display.stored_size))[y0:y1, x0:x1]

    def thumbnail(self, longer_side: int) -> np.ndarray:
        """Brightness only, averaged down by a whole factor."""
        display = self._display
        grey = self._plane(0) if self._is_plain() else display.convert(self._picture, "gray", display.stored_size)
        factor = max(1, min(max(grey.shape) // longer_side, *grey.shape))
        height, width = grey.shape[0] // factor, grey.shape[1] // factor
        grey = grey[: height * factor, : width * factor]
        if factor % 2 == 0:  # halving has a fast path
            grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return display.upright(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA))

    def _is_plain(self) -> bool:
        picture = self._picture
        same_size = (picture.width, picture.height) == self._display.stored_size
        return self._display.as_stored and same_size and picture.format.name in _PLANAR_420

    def _plane(self, number: int) -> np.ndarray:
        plane = self._picture.planes[number]
        return np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]

    def _part(self, left: int, top: int, right: int, bottom: int) -> av.VideoFrame:
        part = av.VideoFrame(right - left, bottom - top, self._picture.format.name)
        part.colorspace, part.color_range = self._picture.colorspace, self._picture.color_range
        target = Frame(self.index, self.time_s, part, self._display)
        for number, scale in enumerate((1, 2, 2)):
            target._plane(number)[:] = self._plane(number)[
                top // scale : bottom // scale, left // scale : right // scale
            ]
        return part


@contextmanager
def _open(source: Source) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    _use_one_thread()
    with (
        errors_about(source, av.FFmpegError, *ZIP_ERRORS),
        source.open() as file,
        av.open(file, "r", format=demuxer_for(file), options=_OPTIONS, metadata_errors="ignore") as container,
    ):
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise SmarthomeError("it has no video stream that can be decoded")
        limits.refuse_above(max(stream.width, stream.height), limits.SIDE_PX, "pixels a side")
        stream.codec_context.thread_count = 1
        yield container, stream


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    for number, packet in enumerate(container.demux(stream)):
        limits.refuse_above(number, limits.FRAMES, "frames")
        if packet.is_corrupt:
            raise SmarthomeError(f"truncated or damaged at frame {number}")
        yield packet


def _frame_period_s(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 30)


def read_frames(source: Source, draft: bool = False) -> Iterator[Frame]:
    """Every frame, in order, with times that start at 0 and rise. A `draft` is blockier, and a fifth faster."""
    with _open(source) as (container, stream):
        if draft:
            stream.codec_context.options = {"skip_loop_filter": "all"}
        # AVI has no display times, only a slot for each frame; a dropped frame leaves its slot empty.
        slots: list[float] | None = [] if container.format.name == "avi" else None
        display, index, origin_s, time_s = None, 0, 0.0, 0.0
        for packet in _packets(container, stream):
            if slots is not None and packet.dts is not None:
                slots.append(float(packet.dts * packet.time_base))
            for picture in stream.decode(packet):
                if picture.is_corrupt:
                    raise SmarthomeError(f"damaged at frame {index}")
                stamp_s = slots[index] if slots and index < len(slots) else picture.time
                if display is None:
                    display, origin_s = _Display(picture), stamp_s or 0.0
                elif stamp_s is None or stamp_s - origin_s <= time_s:
                    time_s += _frame_period_s(stream)
                else:
                    time_s = stamp_s - origin_s
                yield Frame(index, time_s, picture, display)
                index += 1
        if display is None:
            raise SmarthomeError("it has no frames")


def scan(source: Source) -> tuple[np.ndarray, tuple[int, int]]:
    """Frame times and upright size, at the cost of decoding only the first frame."""
    stamps, display = [], None
    with _open(source) as (container, stream):
        for packet in _packets(container, stream):
            if display is None and (pictures := stream.decode(packet)):
                display = _Display(pictures[0])
            if packet.size and not packet.is_discard:
                stamp = packet.dts if container.format.name == "avi" else packet.pts
                stamps.append(np.nan if stamp is None else float(stamp * packet.time_base))
        if display is None or not stamps:
            raise SmarthomeError("it has no frames")
        times_s = np.sort(stamps)
        if not (np.diff(times_s, prepend=-np.inf) > 0).all():
            times_s = np.arange(len(stamps)) * _frame_period_s(stream)
    return times_s - times_s[0], display.size
