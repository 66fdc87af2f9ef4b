"""The files at a dataset's live source."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from hdb.loading.files import File, file_system, files_on, is_hidden, modified_on, reporting, without_secrets
from hdb.loading.writers import is_being_written
from tick.errors import DataError

_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".filepart")


class Arrival(NamedTuple):
    """`version` changes when the file does. It is empty if the file system cannot tell."""

    system: Any
    path: str
    name: str
    modified: int | None
    version: str

    def files(self) -> list[File]:
        return files_on(self.system, self.path, self.name)

    def require_whole(self) -> None:
        """Raises if it is open for writing, or has changed since it was listed."""
        from fsspec.implementations.local import LocalFileSystem

        with reporting(self.name):
            self.system.invalidate_cache()
            is_open = isinstance(self.system, LocalFileSystem) and is_being_written(self.path)
            if is_open or _version(self.system, self.path) != self.version:
                raise DataError(f"{self.name} is still being written; refresh again when it is whole")


def _version(system: Any, path: str) -> str:
    info = system.info(path)
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "modify", "created")
    mark = next((info[mark] for mark in marks if info.get(mark) is not None), "")
    return f"{info.get('size')} {mark}" if mark else ""


def arrivals(source: str) -> list[Arrival]:
    """The files in a folder, or those that a pattern or URL names: oldest first, then by name."""
    system, root = file_system(source)
    with reporting(without_secrets(source)):
        system.invalidate_cache()
        if "*" in root:
            paths, folder = (
                [path for path in system.glob(root) if system.isfile(path)],
                os.path.dirname(root.partition("*")[0]),
            )
        elif system.info(root)["type"] == "directory":
            paths, folder = system.find(root), root
        else:
            paths, folder = [root], os.path.dirname(root)
        found = [
            Arrival(system, path, without_secrets(path), modified_on(system, path), _version(system, path))
            for path in paths
            if not is_hidden(path.removeprefix(folder)) and not path.endswith(_UNFINISHED)
        ]
    return sorted(found, key=lambda arrival: (arrival.modified or 0, arrival.path))
