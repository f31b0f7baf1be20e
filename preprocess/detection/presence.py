"""Who is still there when the detector no longer finds them, as after a fall. See docs/methods.md.

Inside this module, boxes and masks are in the pixels of a thumbnail.
"""

from dataclasses import dataclass

import numpy as np

from . import boxes
from .room import Room, box_around, is_dark, mask_of, patches_touching, relit, unlike
from .schema import CERTAIN, CONFIDENT

# Telling people from clutter, and from one look of the detector to the next.
_MOVED_SHARE = 0.1  # of a box must be new to the room: a body fills about half of its box, a coat on a hook none
_PADDING = 0.08  # of a box's longer side: hands and feet stick out of it
_DUPLICATE_SHARE_INSIDE = 0.8  # a box that lies this far inside another is probably on the same person
_SAME_PERSON_IOU = 0.3  # at two looks in a row
_SAME_BOX_IOU = 0.7  # on someone who has not moved
_WALK_REACH = 1.0  # box sides: a new box this near to where someone went missing is probably theirs

# Whether a place looks as it did, in shares of the body's pixels.
_VISIBLE_SHARE = 0.3  # with less in view, as behind a carer, nothing can be told
_CHANGED_SHARE = 0.3  # more than an arm or a turn of the head
_SURROUNDINGS = 0.3  # box sides around a body, on which the light is measured
_LIGHT_LEVELS_PER_S = 1.0  # daylight changes more slowly than this, and a body that leaves much faster

# Following a body that moves unseen.
_TOUCHING = 0.15  # box sides: a fall starts at the feet, so it ends next to the last box
_LEAST_BODY_SHARE = 0.1  # of the last box's area: anything smaller is a bag or a rucked rug
_LEAST_PICTURE_SHARE = 0.002  # as the last box of someone who leaves can be a sliver
_MOST_PICTURE_SHARE = 0.5  # anything larger is a change of light, or of the camera's aim
_GONE_AFTER_S = 0.4  # a body can match what is behind it for a few frames
_STIRRED_SHARE = 0.1  # of the body's pixels: with fewer changing, it is still
_STILL_FOR_S = 1.0  # and after this long it has come to rest
_LONGEST_MOVE_S = 5.0  # what never comes to rest is judged all the same

# Telling a body at rest from a door that was left open or shut.
_HEAD_SHARE = 0.25  # of a box's height, from its top
_LIKE_GREYS = 0.6  # the overlap of two histograms
_GREY_BINS = 8  # few, as a body that turns catches other light
_MOST_GROWTH = 1.5  # in pixels: a doorway is over twice as large as a body


@dataclass
class _Figure:
    """A person, or something like one, as it looked at one moment."""

    box: np.ndarray
    body: np.ndarray  # a mask of its pixels
    picture: np.ndarray
    is_person: bool  # otherwise it is probably clutter, a door, or a second box on somebody


class Presence:
    """Feed `see` every frame of a fixed camera in order. It holds a few thumbnails, however long it runs."""

    def __init__(self, frame_size: tuple[int, int] | np.ndarray, confident: float = CONFIDENT) -> None:
        self._frame_size, self._confident = frame_size, confident
        self._room: Room | None = None
        self._scale = np.ones(4)  # frame pixels in one of the thumbnail's
        self._seen: list[_Figure] = []  # at the detector's last look
        self._certain = False  # of any of those
        self._lost: list[_Lost] = []

    @property
    def somebody(self) -> bool:
        """Whether anybody is in the latest frame, seen or lost."""
        figures = [*self._seen, *(lost.figure for lost in self._lost)]
        return self._certain or any(figure.is_person for figure in figures)

    @property
    def lost(self) -> np.ndarray:
        """int32 rows of x0, y0, x1, y1 in the frame's pixels, and then 1 for a person or 0 for what only may be one."""
        rows = [[*(lost.place * self._scale), lost.figure.is_person and not lost.hidden] for lost in self._lost]
        return np.array(rows).reshape(-1, 5).round().astype(np.int32)

    def see(self, time_s: float, thumbnail: np.ndarray, found: np.ndarray | None = None) -> None:
        """`found` is the detector's rows of x0, y0, x1, y1, score, best first; None if it did not look."""
        if self._room is None:
            self._room = Room(thumbnail)
            self._scale = np.tile(np.divide(self._frame_size, thumbnail.shape[::-1]), 2)
        if found is not None:
            self._take_in(time_s, thumbnail, found[found[:, 4] >= self._confident], self._room)
        if not self._lost and found is None:
            return
        seen = [_padded(figure.box) for figure in self._seen]
        if self._lost:
            covered = mask_of(seen, thumbnail.shape)
            self._lost = [lost for lost in self._lost if lost.remains(time_s, thumbnail, covered, self._room)]
        if found is not None and self._room.is_due(time_s):
            places = seen + self._lost_places(thumbnail, self._room)
            self._room.learn(time_s, thumbnail, places, is_empty=not self.somebody)

    def _lost_places(self, thumbnail: np.ndarray, room: Room) -> list[np.ndarray]:
        """What must not be taken for the room. It includes all that is new and joins a lost person, like an arm."""
        places = [lost.place for lost in self._lost if lost.figure.is_person or lost.moving]
        if people := [lost.place for lost in self._lost if lost.figure.is_person]:
            places.append(box_around(patches_touching(room.foreground(thumbnail), mask_of(people, thumbnail.shape))))
        return [_padded(place) for place in places]

    def _take_in(self, time_s: float, thumbnail: np.ndarray, found: np.ndarray, room: Room) -> None:
        certain = found[:, 4] >= CERTAIN
        figures = self._figures(thumbnail, found[:, :4] / self._scale, certain, room)
        missing, newcomers = _unmatched(self._seen, figures)
        newcomers = [figure for figure in newcomers if figure.is_person]
        for lost in self._lost:
            if lost.moving and any(_overlap(lost.place, figure.box) for figure in newcomers):
                lost.figure.is_person = False  # they are found, so this is only what they left behind
        for figure in missing:
            reach = boxes.grown(figure.box, _WALK_REACH * boxes.side(figure.box))
            self._remember(_Lost(figure, time_s, any(_overlap(reach, other.box) for other in newcomers)))
        self._seen, self._certain = figures, bool(certain.any())

    def _figures(self, thumbnail: np.ndarray, found: np.ndarray, certain: np.ndarray, room: Room) -> list[_Figure]:
        """A box is on a person if it is new to the room. Where the room was never seen, the score must tell."""
        if not len(found):
            return []
        foreground, claimed = room.foreground(thumbnail), np.zeros(thumbnail.shape, bool)
        found, duplicates = _with_duplicates(found)
        figures = []
        for box, is_certain, is_duplicate in zip(found, certain, duplicates):
            inside = mask_of([box], thumbnail.shape)
            area = np.count_nonzero(inside)
            moved = np.count_nonzero(foreground & inside & ~claimed) > _MOVED_SHARE * area
            from_the_start = np.count_nonzero(room.never_seen & inside) > area / 2
            known = is_certain or any(f.is_person and boxes.iou(f.box, box) > _SAME_PERSON_IOU for f in self._seen)
            is_person = not is_duplicate and (moved or (from_the_start and known))
            body = inside & (foreground | room.never_seen) if is_person else inside
            figures.append(_Figure(box, body, thumbnail, bool(is_person)))
            claimed |= mask_of([_padded(box)], thumbnail.shape)
        return figures

    def _remember(self, new: "_Lost") -> None:
        """Keep one entry for a place where the detector keeps finding and losing the same thing."""
        kept = []
        for old in self._lost:
            same_place = boxes.share_inside(old.place, _padded(new.place)) > _DUPLICATE_SHARE_INSIDE
            # A carer who bent over a person does not take their place: only a box of the same shape does.
            same_person = new.figure.is_person and boxes.iou(old.place, new.place) > _SAME_BOX_IOU
            if not same_place or (old.figure.is_person and not same_person):
                kept.append(old)
        self._lost = [*kept, new]


class _Lost:
    """A figure that the detector has stopped finding. It is either at rest, looking as it did, or moving."""

    def __init__(self, figure: _Figure, time_s: float, found_again: bool) -> None:
        self.figure, self.place = figure, figure.box
        self._found_again = found_again  # probably; only a place that looks as it did outweighs that
        self.moving = False
        self.hidden = False  # behind someone who is seen
        self._visited = False  # someone who was seen has been at this place, and may have changed it
        self._adapted_s = self._set_off_s = self._stirred_s = self._followed_s = time_s
        self._stirred_picture = figure.picture

    def remains(self, time_s: float, thumbnail: np.ndarray, covered: np.ndarray, room: Room) -> bool:
        """`covered` is a mask of the people who are seen."""
        if not self.moving:
            if self._looks_as_it_did(time_s, thumbnail, covered):
                self._visited |= _share(covered, self.figure.body) > _CHANGED_SHARE
                return True
            if self._visited:
                return False
            self.moving = True
            self.figure.is_person &= not self._found_again
            self._set_off_s = self._stirred_s = self._followed_s = time_s
        return self._follow(time_s, thumbnail, covered, room)

    def _looks_as_it_did(self, time_s: float, thumbnail: np.ndarray, covered: np.ndarray) -> bool:
        figure, visible = self.figure, self.figure.body & ~covered
        self.hidden = _share(visible, figure.body) < _VISIBLE_SHARE
        if self.hidden or is_dark(thumbnail):
            return True
        around = mask_of([boxes.grown(figure.box, _SURROUNDINGS * boxes.side(figure.box))], thumbnail.shape)
        around &= ~figure.body & ~covered
        if _share(unlike(figure.picture, thumbnail, around), visible) > _CHANGED_SHARE:
            return False
        if (time_s - self._adapted_s) * _LIGHT_LEVELS_PER_S >= 1:
            expected = relit(figure.picture, thumbnail, around)[0]
            figure.picture = expected + (thumbnail - expected).clip(-1, 1) * ~covered
            self._adapted_s = time_s
        return True

    def _follow(self, time_s: float, thumbnail: np.ndarray, covered: np.ndarray, room: Room) -> bool:
        """The body is what is new to the room next to its last place. If nothing is, its person has left."""
        near = mask_of([boxes.grown(self.place, _TOUCHING * boxes.side(self.place))], thumbnail.shape)
        body = patches_touching(room.foreground(thumbnail) & ~covered, near)
        if not self._has_a_bodys_size(body):
            return time_s - self._followed_s < _GONE_AFTER_S
        self.place, self._followed_s = box_around(body), time_s
        if _share(unlike(self._stirred_picture, thumbnail), body) > _STIRRED_SHARE:
            self._stirred_picture, self._stirred_s = thumbnail, time_s
        if time_s - self._stirred_s >= _STILL_FOR_S or time_s - self._set_off_s >= _LONGEST_MOVE_S:
            self._come_to_rest(thumbnail, body, room)
        return True

    def _has_a_bodys_size(self, body: np.ndarray) -> bool:
        least = max(_LEAST_BODY_SHARE * boxes.area(self.figure.box), _LEAST_PICTURE_SHARE * body.size)
        return bool(least <= np.count_nonzero(body) <= _MOST_PICTURE_SHARE * body.size)

    def _come_to_rest(self, thumbnail: np.ndarray, body: np.ndarray, room: Room) -> None:
        former, is_person = self.figure, self.figure.is_person
        # Where the room was never seen, a change may be the body, or the wall that it no longer hides.
        if self._has_a_bodys_size(body & ~room.never_seen):
            body = body & ~room.never_seen
        elif _is_upright(former.box):  # but nobody slips away lying down: a sleeper has only turned over
            is_person = False
        self.figure = _Figure(box_around(body), body, thumbnail, is_person)
        self.figure.is_person &= not _is_door(self.figure, former)
        self.moving = self._found_again = False
        self.place = np.array([self.place[0], self.figure.box[1], *self.place[2:]])  # without that wall above them


def _is_door(rest: _Figure, person: _Figure) -> bool:
    """Whether what stays where a person was is upright, reaches their head, and does not look like them."""
    _, top, _, bottom = person.box
    if not _is_upright(rest.box) or rest.box[1] > top + _HEAD_SHARE * (bottom - top):
        return False
    if np.count_nonzero(rest.body) > _MOST_GROWTH * np.count_nonzero(person.body):
        return True
    return bool(np.minimum(_greys(rest), _greys(person)).sum() < _LIKE_GREYS)


def _greys(figure: _Figure) -> np.ndarray:
    counts = np.histogram(figure.picture[figure.body], _GREY_BINS, (0, 256))[0]
    return counts / max(counts.sum(), 1)


def _with_duplicates(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, and whether each repeats a better one, which then grows to hold both."""
    found, is_duplicate = found.copy(), np.zeros(len(found), bool)
    for number, box in enumerate(found[1:], 1):
        better = found[:number]
        nested = np.maximum(boxes.share_inside(box, better), boxes.share_inside(better, box))
        if nested.max() > _DUPLICATE_SHARE_INSIDE:
            is_duplicate[number] = True
            found[nested.argmax()] = boxes.union(np.stack([box, better[nested.argmax()]]))
    return found, is_duplicate


def _unmatched(before: list[_Figure], now: list[_Figure]) -> tuple[list[_Figure], list[_Figure]]:
    """Those of each look that have no partner in the other. People pair up first, and then the best overlaps."""
    if not before or not now:
        return before, now
    overlap = boxes.iou(np.array([f.box for f in before])[:, None], np.array([f.box for f in now]))
    both_people = np.outer([f.is_person for f in before], [f.is_person for f in now])
    fit = (overlap > _SAME_PERSON_IOU) * (overlap + both_people)
    missing, new = dict(enumerate(before)), dict(enumerate(now))
    while fit.max() > 0:
        old, current = np.unravel_index(fit.argmax(), fit.shape)
        del missing[int(old)], new[int(current)]
        fit[old, :] = 0
        fit[:, current] = 0
    return list(missing.values()), list(new.values())


def _padded(box: np.ndarray) -> np.ndarray:
    return boxes.grown(box, _PADDING * boxes.side(box))


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(boxes.area(boxes.intersection(a, b)) > 0)


def _is_upright(box: np.ndarray) -> bool:
    return bool(box[3] - box[1] > box[2] - box[0])


def _share(mask: np.ndarray, of: np.ndarray) -> float:
    return int(np.count_nonzero(mask & of)) / max(int(np.count_nonzero(of)), 1)
