"""Writing a skeletons set as PYSKL and MMAction2 annotations."""

import pickle
from collections import defaultdict
from pathlib import Path

from smarthome.preprocess.io.atomic import replacing, write_bytes
from smarthome.preprocess.shards.reader import ShardSet


def export_pyskl(clips: ShardSet, path: Path) -> Path:
    """Returns the path of the class names, which the format has no place for."""
    classes = clips.header.dataset.classes
    splits: dict[str, list[str]] = defaultdict(list)
    annotations = []
    for record in clips.records.values():
        recording = clips.recording(record.id)
        for info in record.clips:
            skeleton = recording.segment(info)
            annotation = {
                "frame_dir": info.id,
                "label": classes.index(info.label),
                "total_frames": len(skeleton.times_s),
                "keypoint": skeleton.joints.swapaxes(0, 1).copy(),  # (persons, frames, joints, axes)
            }
            if skeleton.joints.shape[-1] == 2:
                annotation["keypoint_score"] = skeleton.confidence.swapaxes(0, 1).copy()
            annotations.append(annotation)
            for protocol, part in info.parts.items():
                splits[f"{protocol}_{part}"].append(info.id)
    for protocol in clips.header.dataset.protocols:
        if f"{protocol}_test" in splits:  # those tools call a benchmark's only held-out part "val"
            splits.setdefault(f"{protocol}_val", splits[f"{protocol}_test"])
    with replacing(path) as partial, partial.open("wb") as file:
        pickle.dump({"split": dict(splits), "annotations": annotations}, file, protocol=4)
    names = path.with_suffix(".classes.txt")
    write_bytes(names, "".join(f"{name}\n" for name in classes).encode())
    return names
