"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
from typing import Any

from tqdm import tqdm

_LINE_EVERY_S = 60
_LINE = "{desc}: {n_fmt} of {total_fmt} ({percentage:.0f}%), {elapsed} so far, {remaining} left{postfix}"


class _Lines:
    """Ends each of tqdm's updates with a newline, where a terminal would draw it over the last."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress_bar(title: str, total: int, unit: str, done: int = 0, quiet: bool = False) -> tqdm:
    options: dict[str, Any] = {"disable": True} if quiet else {}  # otherwise $TQDM_DISABLE decides
    if not sys.stderr.isatty():
        options |= {"file": _Lines(), "bar_format": _LINE, "mininterval": _LINE_EVERY_S, "miniters": 1}
    return tqdm(desc=title, total=total, initial=done, unit=unit, **options)
