"""Reading a pickle of arrays and plain containers, without running anything that it names."""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from smarthome.data_manifests import SmarthomeError

from . import limits
from .errors import errors_about


def load_arrays(path: Path) -> Any:
    with errors_about(path), path.open("rb") as file:
        limits.refuse_above(path.stat().st_size, limits.PICKLE_FILE_BYTES, "bytes")
        try:
            return _ArraysOnly(file, encoding="latin1").load()  # Python 2 wrote an array's bytes as text
        except SmarthomeError:
            raise
        except Exception as error:  # unpickling a damaged file can raise anything
            raise SmarthomeError(f"not a pickle, or a damaged one ({type(error).__name__})") from error


class _Dtype:
    """Stands in for np.dtype, whose pickled state can make NumPy take a file's bytes for pointers."""

    def __init__(self, code: str, *_flags: bool) -> None:
        if not re.fullmatch(r"[biufSU]\d+", code):
            raise SmarthomeError(f"it holds an array of {code!r:.20} values; only numbers and text are read")
        self.plain = np.dtype(code)


def _empty_array(*_ignored: object) -> np.ndarray:
    return np.empty(0)


def _scalar(dtype: _Dtype, data: bytes | str) -> Any:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.plain).item()


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    values = np.frombuffer(data, dtype.plain)
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


# What stands in for each name that a pickle may call. Nothing is ever imported.
_BUILDERS: dict[str, Any] = {
    "numpy.dtype": lambda *arguments: _Dtype(*arguments),
    "numpy.ndarray": _empty_array,
    "numpy._core.multiarray._reconstruct": _empty_array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
    "collections.OrderedDict": dict,
    "collections.defaultdict": lambda *_factory: {},
    "builtins.bytes": lambda: b"",
    "builtins.list": list,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
}


class _ArraysOnly(pickle._Unpickler):
    """The unpickler that is written in Python. The one in C fills gigabytes where one index is damaged."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def find_class(self, module: str, name: str) -> Any:
        today = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if f"{today}.{name}" not in _BUILDERS:
            raise SmarthomeError(f"it asks for {f'{module}.{name}'!r:.80}; code in a pickle is never run")
        return _BUILDERS[f"{today}.{name}"]

    def _set_state(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _Dtype):
            target.plain = target.plain.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and not target.size:
            shape, dtype, is_fortran, data = state[-4:]
            target.__setstate__((1, shape, dtype.plain, is_fortran, data))
        elif not isinstance(target, dict):  # a state dict's attributes are of no use here
            raise SmarthomeError("it changes an object that is not an array; code in a pickle is never run")

    def _load_bytearray(self) -> None:
        """Reads first, as the stated length may be damaged."""
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.BUILD[0]: _set_state,
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }
