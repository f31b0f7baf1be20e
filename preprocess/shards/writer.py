"""Writing one shard."""

import io
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from smarthome.preprocess.io.atomic import replacing
from smarthome.preprocess.records import Header, Record

from .format import HDF5_OPTIONS, group_of, put_header, put_json

_CHUNK_BYTES = 1 << 20
_GROWING_CHUNK_BYTES = 1 << 16
_GROWING_CHUNK_ROWS = 256


@cache
def _hdf5_type(dtype: np.dtype) -> h5py.h5t.TypeID:
    return h5py.h5t.py_create(dtype, logical=True)


class _DeferringFile(io.FileIO):
    """Keeps write errors from HDF5, which can crash when a write fails; `check` raises them instead."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0

    def check(self) -> None:
        if self.error:
            raise self.error


class ShardWriter:
    def __init__(self, name: str, file: h5py.File, raw: _DeferringFile) -> None:
        self.name = name
        self.records: list[Record] = []
        self._file, self._raw = file, raw

    @property
    def size(self) -> int:
        return self._file.id.get_filesize()

    def put(self, name: str, arrays: Mapping[str, np.ndarray], **attributes: Any) -> None:
        group = self._file.create_group(group_of(name))
        if attributes:
            group.attrs.update(attributes)
        for key, array in arrays.items():
            # The low-level calls take a third of create_dataset's time, which for a skeleton is most of the writing.
            options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            options.set_obj_track_times(False)
            if array.size:
                options.set_chunk((min(len(array), max(1, _CHUNK_BYTES // array[0].nbytes)), *array.shape[1:]))
                options.set_fletcher32()
            kind, space = _hdf5_type(array.dtype), h5py.h5s.create_simple(array.shape)
            dataset = h5py.h5d.create(group.id, key.encode(), kind, space, options)
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(array), kind)
            dataset.close()
        self._raw.check()

    def copy_group(self, group: h5py.Group) -> None:
        """From another shard, as it is."""
        self._file.copy(group, group.name)
        self._raw.check()

    def append(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add rows to a clip's arrays, so that a long video never has to be held in memory."""
        group = self._file.require_group(group_of(name))
        for key, array in arrays.items():
            if key not in group:
                rows, rest = _GROWING_CHUNK_BYTES if array.dtype == np.uint8 else _GROWING_CHUNK_ROWS, array.shape[1:]
                group.create_dataset(
                    key, (0, *rest), array.dtype, maxshape=(None, *rest), chunks=(rows, *rest), fletcher32=True
                )
            dataset = group[key]
            dataset.resize(len(dataset) + len(array), axis=0)
            dataset[-len(array) :] = array
        self._raw.check()


@contextmanager
def new_shard(folder: Path, header: Header) -> Iterator[ShardWriter]:
    """The shard appears in `folder`, whole, when the block ends."""
    name = f"shard-{uuid.uuid4().hex[-16:]}.h5"
    with replacing(folder / name) as partial, _DeferringFile(partial, "w+") as raw:
        try:
            with h5py.File(raw, "w", **HDF5_OPTIONS) as file:
                writer = ShardWriter(name, file, raw)
                yield writer
                put_header(file, header)
                put_json(file, "records", writer.records)
        finally:
            raw.check()
