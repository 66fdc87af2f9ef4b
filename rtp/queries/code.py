"""The users' functions that an RDB or RTP runs, and the handle through which they are registered."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import io
import linecache
import marshal
import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, Self

import cloudpickle
import xxhash

from tick.errors import DataError
from tick.net.keys import Key, KeyPath
from tick.process.handle import Process
from tick.values.schema import check_name

Function = Callable[..., Any]
_KEPT_VERSIONS = 100
_VERSION_BYTES = 8
_UNPICKLABLE = (TypeError, AttributeError, ValueError, pickle.PicklingError)


@dataclass(frozen=True)
class Code:
    libraries: dict[str, str] = field(default_factory=dict)
    apis: dict[str, Function] = field(default_factory=dict)
    pre_processor: Function | None = None
    post_processor: Function | None = None
    state: Function = dict
    timers: dict[int, Function] = field(default_factory=dict)  # by interval, in nanoseconds
    on_end_of_day: Function | None = None
    version: int = 0  # of the dump that it was loaded from

    def dump(self) -> bytes:
        """Functions from the user's own modules go by value if they can: the process would import an edited
        module only once, and go on with its old code."""
        functions = [*vars(self).values(), *self.apis.values(), *self.timers.values()]
        homes = {sys.modules.get(getattr(function, "__module__", "")) for function in functions}
        with contextlib.suppress(*_UNPICKLABLE), contextlib.ExitStack() as registered:
            for module in filter(_is_users_own, homes):
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return self._pickled()
        try:
            return self._pickled()
        except _UNPICKLABLE as error:
            raise DataError(
                f"a function uses a variable that cannot go to another process ({error}); "
                "make such things inside it, and publish with ctx.emit"
            ) from None

    def _pickled(self) -> bytes:
        """The version comes first. It leaves out the source, whose file name and comments may change."""
        file = io.BytesIO()
        file.write(xxhash.xxh64_digest(cloudpickle.dumps(self)))
        _SourcePickler(file).dump(self)
        return file.getvalue()

    @staticmethod
    def load(dumped: bytes, with_libraries: bool = True) -> Code:
        code: Code = pickle.loads(dumped[_VERSION_BYTES:])
        if with_libraries:
            vars(builtins).update(code.modules())  # where every function, and all that it calls, finds them
        return replace(code, version=version_of(dumped))

    def modules(self) -> dict[str, Any]:
        try:
            return {alias: importlib.import_module(module) for alias, module in self.libraries.items()}
        except ImportError as error:
            raise DataError(f"cannot import a library: {error}") from None


class _SourcePickler(cloudpickle.Pickler):
    """Keeps what a traceback shows of a function, which cloudpickle drops."""

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, CodeType):
            return super().reducer_override(obj)
        linecache.checkcache(obj.co_filename)
        return _with_source, (marshal.dumps(obj), linecache.getlines(obj.co_filename))


def _with_source(marshalled: bytes, lines: list[str]) -> CodeType:
    code, text = marshal.loads(marshalled), "".join(lines)
    # A name for each text, as old and new code of one file run side by side.
    name = f"{code.co_filename}#{xxhash.xxh32_hexdigest(text.encode(errors='replace'))}"
    linecache.cache[name] = (len(text), None, lines, name)  # with no time, it is never checked on disk
    return _renamed(code, name)


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = (_renamed(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def version_of(dumped: bytes) -> int:
    return int.from_bytes(dumped[:_VERSION_BYTES])


def with_version(versions: list[bytes], dumped: bytes) -> list[bytes]:
    """The dumps that a replay may need, the newest last."""
    others = (older for older in versions if version_of(older) != version_of(dumped))
    return [*others, dumped][-_KEPT_VERSIONS:]


def _is_users_own(module: Any) -> bool:
    path = getattr(module, "__file__", None)
    installed = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    ours = ("tick", "hdb", "rtp", "tickplant")
    return bool(path) and not str(path).startswith(installed) and module.__name__.split(".")[0] not in ours


def require_callable(function: Any, what: str) -> Any:
    if function is not None and not callable(function):
        raise DataError(f"{what} must be a function, not {type(function).__name__}")
    return function


class CodeProcess(Process):
    """Its methods work before or after `start()`, and `restart()` keeps what they registered."""

    def __init__(self, port: int, host: str, key: Key | KeyPath | None, users: KeyPath | None) -> None:
        super().__init__(port, host, key, users)
        self._code = Code()

    def _send(self, dumped: bytes) -> None:
        self._call("set_code", dumped)

    def _change(self, **changes: Any) -> Self:
        code = replace(self._code, **changes)
        if self.running:
            self._send(code.dump())
        self._code = code
        return self

    def libraries(self, libraries: Mapping[str, str]) -> Self:
        """Modules for the functions to use with no import of their own, as `{"np": "numpy"}`."""
        for alias in libraries:
            if hasattr(builtins, check_name(alias, "library")):
                raise DataError(f"the library name {alias!r} would hide Python's own {alias}")
        return self._change(libraries={**self._code.libraries, **libraries})

    def register_api(self, name: str, function: Function) -> Self:
        """Lets clients `call(name, ...)`. A first parameter called `ctx` is filled in by the server."""
        return self._change(
            apis={**self._code.apis, check_name(name, "function"): require_callable(function, name)}
        )
