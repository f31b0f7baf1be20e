"""Bounds on input, far above real use, so that a wrong or damaged file is refused at once."""

from smarthome.data_manifests import SmarthomeError

DATA_FILE_BYTES = 1 << 30  # skeletons, boxes, labels and lists, which are read whole
VIDEO_FILE_BYTES = 1 << 38
WEIGHTS_FILE_BYTES = 1 << 33
PICKLE_FILE_BYTES = 1 << 33  # one holds a whole dataset
FRAMES = 3_000_000  # more than a day at 30 fps
SIDE_PX = 8192
BODIES_PER_FRAME = 64
COORDINATE = 1e6


def refuse_above(value: float, limit: float, what: str) -> None:
    if value > limit:
        raise SmarthomeError(f"{value:,.0f} {what} is past the limit of {limit:,.0f}")
