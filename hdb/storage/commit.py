"""How a change reaches the disk, whole or not at all.

| Step | If the writer dies after it |
|---|---|
| 1. Write and sync new parts in a staging folder | Old state; the folder is deleted |
| 2. List new and dropped parts in the folder's journal | Likewise |
| 3. Move the new parts into place | Old state; the journal's unnamed files are deleted |
| 4. Rename the new catalog into place | New state; likewise |
| 5. Clean up | New state |

Only files that a journal lists are ever deleted, so a lost catalog never costs a part.
"""

from __future__ import annotations

import datetime as dt
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from hdb.storage import disk
from hdb.storage.catalog import OWN, RETIRED, SHARED, Catalog, retired_path
from hdb.storage.edit import Edit
from tick.errors import Error, NotAuthorised

_STAGING, _LOCKS, _JOURNAL = ".staging", ".locks", "journal"


def lock(root: str, name: str = ".commit") -> AbstractContextManager[None]:
    return disk.locked(f"{root}/{_LOCKS}/{name}")


def _make_folders(root: str) -> None:
    for folder in (_STAGING, _LOCKS, RETIRED):
        disk.make_directory(f"{root}/{folder}")


def create_database(root: str) -> None:
    if os.path.exists(f"{root}/{OWN}"):
        return
    with reported(root, "create a database"):
        missing = [root]
        while not os.path.exists(missing[-1]):
            missing.append(os.path.dirname(missing[-1]))
        os.makedirs(root, 0o700, exist_ok=True)
        for folder in missing[1:]:
            disk.sync_directory(folder)
        with Staging(root) as staging, lock(root):
            if not os.path.exists(f"{root}/{OWN}"):
                staging.publish(OWN, Edit.empty(root), disk.PRIVATE)


@contextmanager
def reported(root: str, doing: str) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        kind = NotAuthorised if isinstance(error, PermissionError) else Error
        raise kind(f"cannot {doing} in {root}: {error}") from error


class Staging:
    """One writer's new files. The lock on its journal tells cleaners that it is alive."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._name = f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(4)}"  # names sort by age
        self._folder = f"{root}/{_STAGING}/{self._name}"
        self._staged: dict[str, str] = {}

    def __enter__(self) -> Staging:
        with reported(self.root, "write"):
            _make_folders(self.root)
            with lock(self.root):
                os.mkdir(self._folder, 0o700)
                self._journal = os.open(f"{self._folder}/{_JOURNAL}", os.O_RDWR | os.O_CREAT, disk.PRIVATE)
                fcntl.flock(self._journal, fcntl.LOCK_EX)
        return self

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._journal, fcntl.LOCK_UN)
        os.close(self._journal)
        with suppress(OSError, Error), lock(self.root):  # whatever is left falls to the next writer
            _clean(self.root)

    def new_path(self, table: str, folder: dt.date | str, suffix: str = ".arrow") -> tuple[str, str]:
        """The path that a new part will have in the database, and the file to write for now."""
        file = f"{self._name}-{len(self._staged):04}{suffix}"
        path = f"{folder}/{table}/{file}"
        self._staged[path] = f"{self._folder}/{file}"
        return path, self._staged[path]

    def locate(self, path: str) -> str:
        return self._staged.get(path) or f"{self.root}/{path}"

    @contextmanager
    def commit(self) -> Iterator[Edit]:
        """Edit the newest catalog, with other commits held off, and publish the result."""
        with reported(self.root, "commit"), lock(self.root):
            edit = Edit.of_newest(self.root)
            yield edit
            if changed := edit.changed_paths():
                self._write_journal(changed)
            view = edit.shared_view()
            self._place({path for path, added in changed.items() if added}, view.paths())
            self.publish(OWN, edit, disk.PRIVATE)
            if view.names() or os.path.exists(f"{self.root}/{SHARED}"):
                self._share(view)

    def _write_journal(self, paths: Iterable[str]) -> None:
        with open(self._journal, "w", closefd=False) as journal:
            journal.writelines(f"{path}\n" for path in paths)
        disk.sync(self._journal)
        disk.sync_directory(self._folder)
        disk.sync_directory(os.path.dirname(self._folder))

    def _place(self, paths: set[str], shared: set[str]) -> None:
        folders = set()
        for path in paths:
            date_folder, table_folder = _folders(self.root, path)
            disk.make_directory(date_folder)
            disk.make_directory(table_folder)
            os.chmod(self._staged[path], disk.SHARED if path in shared else disk.PRIVATE)
            os.rename(self._staged[path], f"{self.root}/{path}")
            folders |= {table_folder, date_folder, self.root}
        for folder in folders:
            disk.sync_directory(folder)

    def _share(self, view: Edit) -> None:
        """Bring the shared catalog, and the modes of parts that enter or leave it, up to date."""
        path = f"{self.root}/{SHARED}"
        before = Catalog.open(self.root, path).paths() if os.path.exists(path) else set()
        after = view.paths()
        for part in before ^ after:
            # A replaced part of a shared table stays readable, for the snapshots that pin it.
            shared = part in after or view.table(part.split("/")[1])
            with suppress(FileNotFoundError):
                os.chmod(f"{self.root}/{part}", disk.SHARED if shared else disk.PRIVATE)
        self.publish(SHARED, view, disk.SHARED)

    def publish(self, name: str, edit: Edit, mode: int) -> None:
        new, path = f"{self._folder}/{name}", f"{self.root}/{name}"
        with disk.NewFile(new) as file:
            file.write(edit.content())
        os.chmod(new, mode)
        if os.path.exists(path):
            with suppress(FileExistsError):
                os.link(path, retired_path(self.root, name, Catalog.open(self.root, path).generation))
        os.rename(new, path)
        disk.sync_directory(self.root)


def _folders(root: str, path: str) -> tuple[str, str]:
    date, table, _ = path.split("/")
    return f"{root}/{date}", f"{root}/{date}/{table}"


def _clean(root: str) -> None:
    """Delete what finished or dead writers left, and no catalog in use names. Needs the commit lock."""
    in_use = [f"{root}/{SHARED}"] if os.path.exists(f"{root}/{SHARED}") else []
    for entry in os.scandir(f"{root}/{RETIRED}"):
        with disk.opened(entry.path, os.O_RDWR) as descriptor:
            if disk.try_lock(descriptor):
                os.unlink(entry.path)
            else:
                in_use.append(entry.path)
    with ExitStack() as stack:
        finished = {}
        for entry in os.scandir(f"{root}/{_STAGING}"):
            journal = stack.enter_context(disk.opened(f"{entry.path}/{_JOURNAL}", os.O_RDWR | os.O_CREAT))
            if disk.try_lock(journal):
                lines = os.read(journal, os.fstat(journal).st_size).decode(errors="replace").split("\n")
                finished[entry.path] = {line for line in lines[:-1] if line.count("/") == 2}
    unwanted = set().union(*finished.values())
    if unwanted:
        unwanted -= Catalog.open(root, f"{root}/{OWN}").paths_among(unwanted)
    pinned: set[str] = set()
    if unwanted:
        pinned = pinned.union(*(Catalog.open(root, path).paths_among(unwanted) for path in in_use))
        disk.sync_directory(root)  # a dead writer's catalog must last, if its dropped parts are to go
    for path in unwanted - pinned:
        with suppress(FileNotFoundError):
            os.unlink(f"{root}/{path}")
        with suppress(OSError):
            for folder in reversed(_folders(root, path)):
                os.rmdir(folder)
    for folder, paths in finished.items():
        if not paths & pinned:
            shutil.rmtree(folder)


def listed_for_cleaning(root: str) -> set[str]:
    """The files that some journal accounts for."""
    paths: set[str] = set()
    with suppress(OSError):
        for entry in os.scandir(f"{root}/{_STAGING}"):
            with suppress(FileNotFoundError), open(f"{entry.path}/{_JOURNAL}", errors="replace") as journal:
                paths.update(journal.read().split())
    return paths
