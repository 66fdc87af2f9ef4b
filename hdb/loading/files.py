"""Paths and URLs as streams of bytes, unzipped and decompressed."""

from __future__ import annotations

import contextlib
import functools
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tick.errors import DataError, Error

_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_XZ, _ZIP, _OLD_OFFICE = b"\xfd7zXZ\x00", (b"PK\x03\x04", b"PK\x05\x06"), b"\xd0\xcf\x11\xe0"
_FAILURES = (
    OSError,
    EOFError,
    UnicodeError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    pa.ArrowException,
)
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class File(NamedTuple):
    """A file, or one member of a zip. `size_bytes` is as stored."""

    name: str
    size_bytes: int
    open_stored: Opener

    @contextlib.contextmanager
    def open(self, encoding: str | None = None) -> Iterator[Content]:
        """The content, turned into UTF-8 if it has another `encoding`."""
        with reporting(self.name), self.open_stored() as stored:
            head = stored.read(6)
            stored.seek(0)
            codec = next((codec for magic, codec in _CODECS.items() if head.startswith(magic)), None)
            stream: Any = pa.CompressedInputStream(stored, codec) if codec else stored
            stream = lzma.LZMAFile(stored) if head == _XZ else stream  # noqa: SIM115
            if encoding:
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield Content(stream, stored)

    def head(self, size_bytes: int, encoding: str | None = None) -> bytes:
        with self.open(encoding) as content:
            return content.stream.read(size_bytes)


class Content(NamedTuple):
    stream: IO[bytes]
    stored: IO[bytes]  # its position tells the progress


@contextlib.contextmanager
def reporting(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _FAILURES as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
        raise DataError(f"cannot read {name}: {cause}") from None


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def file_system(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise DataError(f"cannot read {without_secrets(url)}: {error}") from None


def without_secrets(url: str) -> str:
    """A URL fit for messages and metrics: no password, and no signed query."""
    scheme, found, rest = url.rpartition("://")
    host, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}" if found else url


def files_at(source: str | os.PathLike[str]) -> list[File]:
    """The file at a path or an fsspec URL or, if that is a zip, its members."""
    if not is_path(source):
        raise DataError(f"expected a path or a URL, not {type(source).__name__}")
    path = os.fspath(source)
    name = without_secrets(path)
    with reporting(name):
        if "://" in path:
            return files_on(*file_system(path), name)
        path = os.path.expanduser(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise DataError(f"cannot read {name}: it is a folder or a pipe; name a file")
        return _unzipped(File(name, os.path.getsize(path), lambda: open(path, "rb")))


def files_on(system: Any, path: str, name: str) -> list[File]:
    with reporting(name):
        return _unzipped(File(name, system.size(path) or 0, functools.partial(system.open, path, "rb")))


def _unzipped(file: File) -> list[File]:
    with reporting(file.name), file.open_stored() as stored:
        magic = stored.read(4)
        members = zipfile.ZipFile(stored).infolist() if magic in _ZIP else None
    if magic == _OLD_OFFICE or any(member.filename == "[Content_Types].xml" for member in members or ()):
        raise DataError(f"cannot read {file.name}: it is a workbook; save the sheet as CSV")
    if members is None:
        return [file]
    members = [member for member in members if not member.is_dir() and not is_hidden(member.filename)]
    if not members:
        raise DataError(f"cannot read {file.name}: the zip holds no file")
    return [
        File(
            f"{file.name}/{member.filename}", member.file_size, functools.partial(_open_member, file, member)
        )
        for member in members
    ]


def is_hidden(relative_path: str) -> bool:
    return any(
        part.startswith((".", "__MACOSX", "~$")) for part in relative_path.removeprefix("./").split("/")
    )


@contextlib.contextmanager
def _open_member(archive: File, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with archive.open_stored() as stored, zipfile.ZipFile(stored) as members:
        try:
            stream = members.open(member)
        except RuntimeError as error:  # a password, or a rare kind of compression
            raise DataError(f"cannot read {archive.name}: {error}") from None
        with stream:
            yield stream


def modified(source: str | os.PathLike[str]) -> int | None:
    """When a file last changed, in nanoseconds, if its file system says."""
    path = os.fspath(source)
    return modified_on(*file_system(path)) if "://" in path else os.stat(os.path.expanduser(path)).st_mtime_ns


def modified_on(system: Any, path: str) -> int | None:
    try:
        return int(system.modified(path).timestamp() * 1e9)
    except (OSError, NotImplementedError, KeyError):
        return None
