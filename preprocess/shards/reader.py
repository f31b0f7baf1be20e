"""Opening a prepared set."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.errors import first_few, log
from smarthome.preprocess.records import ClipInfo, Contents, Header, digest

from .clips import CLIP_TYPES
from .format import is_shard_name, naming_damage, read_index


class ShardSet(Mapping[str, Any]):
    """Clips by id: SkeletonClip, DetectionClip or CropClip, as the set's stage has it."""

    def __init__(self, folder: Path, header: Header, contents: Contents) -> None:
        self.folder, self.header, self.contents = folder, header, contents
        self.records = {record.id: record for record in contents.records}
        self._clips = {clip.id: (record, clip) for record in contents.records for clip in record.clips}

    def __getitem__(self, clip_id: str) -> Any:
        return CLIP_TYPES[self.header.stage](self.folder, self.header, *self._clips[clip_id])

    def __contains__(self, clip_id: object) -> bool:
        return clip_id in self._clips

    def __iter__(self) -> Iterator[str]:
        return iter(self._clips)

    def __len__(self) -> int:
        return len(self._clips)

    def recording(self, recording_id: str) -> Any:
        """A whole recording of a skeletons or detections set; its segments are `.record.clips`."""
        record = self.records[recording_id]
        whole = ClipInfo(record.id, "", parts=record.parts) if record.untrimmed else record.clips[0]
        return CLIP_TYPES[self.header.stage](self.folder, self.header, record, whole)

    def content_digest(self, clip_ids: list[str]) -> str:
        """Changes whenever the stored data of these clips would."""
        records = [self._clips[clip_id][0] for clip_id in clip_ids if clip_id in self]
        return digest([self.header.settings, [([s.content for s in r.sources], r.depends) for r in records]])


def open_shards(folder: str | os.PathLike[str]) -> ShardSet:
    """A prepared set, as a lazy mapping from clip id to clip. It can be used in DataLoader workers."""
    folder = Path(folder).absolute()
    header, contents = read_index(folder)
    if contents.state == "unfinished":
        raise SmarthomeError(f"{folder}: unfinished. Repeat the command that prepares it; finished work is kept")
    for name in {record.shard for record in contents.records}:
        with naming_damage(folder / name):
            if not is_shard_name(name) or (folder / name).stat().st_size != contents.shard_bytes[name]:
                raise ValueError("its size has changed")
    if contents.unreadable:
        log.warning(f"{folder} lacks {len(contents.unreadable)} unreadable clips: {first_few(contents.unreadable)}")
    return ShardSet(folder, header, contents)
