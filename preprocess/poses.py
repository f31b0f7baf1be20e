"""Preparing one skeleton file in memory. The shard writer and `predict` both come through here."""

import hashlib
from dataclasses import dataclass, replace

from smarthome.data_manifests import LAYOUTS, SmarthomeError

from .catalog import Recording
from .messages import blaming
from .plausibility import implausibilities
from .readers import read_skeleton
from .records import Facts
from .settings import SkeletonSettings
from .skeleton import Skeleton, map_joints
from .sources import Source
from .timing import WHOLE, Span, duration_s, from_zero, overruns
from .views import normalise


@dataclass(frozen=True)
class Poses:
    """A file's skeleton, in the set's layout but not yet normalised."""

    source: Source
    settings: SkeletonSettings
    raw: Skeleton
    centre: bool

    def prepared(self, span: Span = WHOLE) -> Skeleton:
        with blaming(self.source):
            return normalise(self.raw.cut(span), LAYOUTS[self.settings.layout], self.settings.view, self.centre)

    def facts(self, span: Span = WHOLE) -> Facts:
        with blaming(self.source):
            skeleton = self.raw.cut(span)
        if not skeleton.present.any():
            return Facts(len(skeleton.times_s), flags=["empty"])
        content = hashlib.sha1(skeleton.joints.tobytes()).hexdigest()[:24]
        flags, persons = implausibilities(skeleton, LAYOUTS[self.settings.layout]), int(skeleton.present.any(0).sum())
        flags += overruns(self.raw.times_s, span)
        return Facts(len(skeleton.times_s), content, flags, persons, skeleton.joints.shape[-1])


def clock_of(recording: Recording, settings: SkeletonSettings) -> Source | None:
    """The video whose time a list's segments are given in, unless the skeletons' frame rate is known."""
    return recording.video if recording.untrimmed and not settings.frame_rate else None


def read_poses(source: Source, settings: SkeletonSettings, clock: Source | None = None) -> Poses:
    """With a video as its `clock`, the skeleton is stretched to last as long."""
    skeleton, format = read_skeleton(source, settings.format, settings.frame_rate)
    if clock and (own_s := duration_s(skeleton.times_s)):
        from .video import scan  # loading the decoder would slow the start of every skeleton worker

        skeleton = replace(skeleton, times_s=from_zero(skeleton.times_s) * duration_s(scan(clock)[0]) / own_s)
    name = format.layout or settings.file_layout
    with blaming(source):
        if (count := skeleton.joints.shape[2]) != len(LAYOUTS[name].joints):
            raise SmarthomeError(
                f"has {count} joints, but the layout {name} has {len(LAYOUTS[name].joints)}; see --layout"
            )
        if name != settings.layout:
            skeleton = map_joints(skeleton, LAYOUTS[name], LAYOUTS[settings.layout])
    return Poses(source, settings, skeleton, centre=not format.body_centred)
