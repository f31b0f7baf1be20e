"""When a recording began, as far as its name, its metadata or the user says. Times are POSIX seconds."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from smarthome.data_manifests import SmarthomeError, UsageError
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.video.opening import open_file

Zone = tzinfo | None  # None is this machine's, with its rules for summer time

# The time has seconds or marks between its parts, since 20261230_0001 may as well be a counter.
TIME_IN_NAME = re.compile(
    r"""(?<!\d)(?P<year>20\d\d)[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)
    (?: (?:[T_ .-]{0,3}|\ at\ ) (?P<compact>[0-2]\d[0-5]\d[0-5]\d)(?:\d{3})?
      | (?:[T_ ./-]{1,3}|\ at\ ) (?P<hour>[0-2]?\d)[-_.:h/](?P<minute>[0-5]\d)(?:[-_.:m](?P<second>[0-5]\d))?
    )(?!\d)
    (?:\s?(?P<half>[AP]M)(?![a-z]))?
    (?P<offset>Z(?![a-z])|[ _]?UTC|[+-](?:0\d|1[0-4]):?(?:00|30|45)(?!\d))?""",
    re.VERBOSE | re.IGNORECASE,
)
_NAMED_IN_UTC = "PXL_"  # Pixel phones
_EARLIEST = datetime(2005, 1, 1, tzinfo=UTC).timestamp()  # a clock that was never set says 1904, 1970 or 2000
_DAY_S = 86_400


def zone_named(name: str | None) -> Zone:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise UsageError(f"--timezone {name} is not known. Use a name such as Europe/Madrid or UTC") from error


def local(moment: float, zone: Zone) -> datetime:
    return datetime.fromtimestamp(round(moment, 3), UTC).astimezone(zone)


def iso(moment: float | None, zone: Zone) -> str:
    return "" if moment is None else local(moment, zone).isoformat(timespec="milliseconds")


def parse_start(text: str, zone: Zone) -> float:
    if text.strip().lower() == "now":
        return time.time()
    with suppress(ValueError):
        if re.search(r"\d[Tt ]\d", text):  # a date alone would be taken for midnight
            return _readings(datetime.fromisoformat(text.strip()), zone)[0]
    raise UsageError(f"--start {text} is not a date and a time. Write it as 2026-03-14T08:00, or as now")


def possible_starts(source: Source, zone: Zone) -> list[float]:
    """None, one, or two for a name in the hour that is repeated when summer time ends; the likelier comes first.

    The name counts before the metadata, which exporting or converting a video often resets.
    """
    named = _from_name(Path(str(source)), zone)
    if len(named) == 1:
        return named
    tagged = _from_metadata(source, zone)
    if not named:
        return [] if tagged is None else [tagged]
    with suppress(SmarthomeError):
        evidence = source.stamp()[1] / 1e9 if tagged is None else tagged + 60
        if named[0] <= evidence <= named[1] + 3600:
            return [named[evidence >= named[1]]]
    return named


def _readings(moment: datetime, zone: Zone) -> list[float]:
    if moment.tzinfo:
        return [moment.timestamp()]
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return [first, second] if second > first else [first]


def _from_name(path: Path, zone: Zone) -> list[float]:
    """The date may be in the folders' names. A time that is only there may be that of an export, and does not count."""
    text = path.as_posix()
    name_at = len(text) - len(path.name)
    for match in [*TIME_IN_NAME.finditer(text, name_at), *TIME_IN_NAME.finditer(text)]:
        if match.end() <= name_at:
            continue
        if compact := match["compact"]:
            hour, minute, second = (int(compact[at : at + 2]) for at in (0, 2, 4))
        else:
            hour, minute, second = int(match["hour"]), int(match["minute"]), int(match["second"] or 0)
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].upper() == "PM")
        offset = (match["offset"] or "").upper().strip(" _").replace("UTC", "Z")
        offset = offset or "Z" * text[: match.start()].endswith(_NAMED_IN_UTC)
        with suppress(ValueError):
            day = f"{match['year']}-{match['month']}-{match['day']}"
            readings = _readings(datetime.fromisoformat(f"{day}T{hour:02}:{minute:02}:{second:02}{offset}"), zone)
            return readings if readings[0] >= _EARLIEST else []
    return []


def _from_metadata(source: Source, zone: Zone) -> float | None:
    with suppress(SmarthomeError, ValueError, OverflowError), open_file(source) as video:
        tags = {key.lower(): value for key, value in (video.stream.metadata | video.container.metadata).items()}
        text = tags.get("com.apple.quicktime.creationdate") or tags.get("creation_time", "")
        moment = _readings(datetime.fromisoformat(text), zone)[0] if ":" in text else 0.0
        if "com.android.version" in tags:  # Android notes when the recording ended
            moment -= (video.container.duration or 0) / 1e6
        return moment if _EARLIEST <= moment <= time.time() + _DAY_S else None
    return None
