"""Preparing one skeleton file in memory. The shard writer and `predict` both come through here."""

import hashlib
from dataclasses import dataclass, replace

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.catalog.recordings import Recording
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Facts
from smarthome.preprocess.settings import SkeletonSettings
from smarthome.preprocess.skeletons.plausibility import implausibilities
from smarthome.preprocess.skeletons.readers import read_skeleton
from smarthome.preprocess.skeletons.schema import Skeleton, map_joints
from smarthome.preprocess.skeletons.views import normalise
from smarthome.preprocess.timing import WHOLE, Span, duration_s, from_zero, overruns


@dataclass(frozen=True)
class Poses:
    """A file's skeleton, in the set's layout but not yet normalised."""

    source: Source
    settings: SkeletonSettings
    raw: Skeleton
    centre: bool

    def prepared(self, span: Span = WHOLE) -> Skeleton:
        with errors_about(self.source):
            return normalise(self.raw.cut(span), LAYOUTS[self.settings.layout], self.settings.view, self.centre)

    def facts(self, span: Span = WHOLE) -> Facts:
        with errors_about(self.source):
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
        from smarthome.preprocess.video.decoding import scan

        skeleton = replace(skeleton, times_s=from_zero(skeleton.times_s) * duration_s(scan(clock)[0]) / own_s)
    name = format.layout or settings.file_layout
    with errors_about(source):
        if (count := skeleton.joints.shape[2]) != len(LAYOUTS[name].joints):
            raise SmarthomeError(
                f"has {count} joints, but the layout {name} has {len(LAYOUTS[name].joints)}; see --layout"
            )
        if name != settings.layout:
            skeleton = map_joints(skeleton, LAYOUTS[name], LAYOUTS[settings.layout])
    return Poses(source, settings, skeleton, centre=not format.body_centred)
