"""A user's drop folder. The scheduler may be root, so nothing in the folder is taken on trust."""

from __future__ import annotations

import os
import pwd
import stat
from pathlib import Path
from typing import NamedTuple

from hdb.loading.writers import has_writer, is_being_written
from tick.errors import DataError
from tickplant.scheduling.config import FolderConfig, SchedulerConfig
from tickplant.scheduling.entries import CHECKS, DATASET, END_OF_DAY, Entry, job_of, parse_line, scripts_meant

SCHEDULE_FILE = "schedule.txt"
MAX_SCHEDULE_BYTES = 1 << 20
MAX_JOBS = 1_000
OPERATOR = "owner"
_ROOT = 0


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


class Contents(NamedTuple):
    """`scripts` has each top-level script's size and time; `named` is every job that a line mentions."""

    entries: list[Entry]
    problems: list[str]
    scripts: dict[str, str]
    named: frozenset[str] = frozenset()
    broken: frozenset[str] = frozenset()  # the jobs of lines that have a mistake
    whole: bool = True  # false if the schedule could not be read, so that nothing is known to be unscheduled


class Folder:
    def __init__(self, user: str, settings: FolderConfig, config: SchedulerConfig) -> None:
        self.user, self.settings, self.path, self._config = user, settings, settings.folder, config
        self._text: str | None = None  # as last read, for while someone is writing it
        self._lines: dict[str, Entry | str] = {}

    def account(self) -> Account:
        """Whom its jobs run as. Raises if that is impossible, or if someone else could plant a job."""
        try:
            real = self.path.resolve(strict=True)
            found = real.stat()
            above = [(path, path.lstat()) for path in {self.path, *self.path.parents, *real.parents}]
        except (OSError, RuntimeError) as error:
            raise DataError(f"cannot open the drop folder {self.path}: {error}") from None
        uid = found.st_uid
        if os.geteuid() not in (_ROOT, uid):
            raise DataError(f"{self.path} belongs to user {uid}, and only root can run jobs as another user")
        if found.st_mode & stat.S_IWOTH:
            raise DataError(f"anyone can write to {self.path}; mend that with chmod o-w")
        for path, info in above:
            anyone = (
                stat.S_ISDIR(info.st_mode) and info.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
            )
            if os.geteuid() == _ROOT and (anyone or info.st_uid not in (_ROOT, uid)):
                raise DataError(f"another user controls {path}, and could swap the drop folder {self.path}")
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            return Account(uid, uid, [], str(real))
        return Account(uid, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid), entry.pw_dir)

    def file(self, job: str) -> Path:
        """The script or checks that a job names."""
        if not job.isprintable() or not (job == CHECKS or job.lower().endswith(".py")):
            raise DataError(f"{job!r} is not a Python script, {CHECKS} or {DATASET}NAME")
        path = Path(os.path.realpath(self.path / job))
        if not path.is_relative_to(os.path.realpath(self.path)):
            raise DataError(f"{job!r} is outside the drop folder")
        try:
            self._require_owners(job, path.stat())
        except OSError:
            raise DataError(f"there is no file {job!r} in the drop folder") from None
        return path

    def _require_owners(self, name: str, info: os.stat_result) -> None:
        if not stat.S_ISREG(info.st_mode):
            raise DataError(f"{name!r} is not a plain file")
        if info.st_mode & stat.S_IWOTH:
            raise DataError(f"anyone can write to {name!r}; mend that with chmod o-w")
        if info.st_uid != self.path.stat().st_uid and not (
            info.st_uid == _ROOT and info.st_mode & stat.S_IROTH
        ):
            raise DataError(f"{name!r} belongs to another user than the drop folder does")

    def read(self) -> Contents:
        try:
            self.account()
            scripts = self._scripts()
            lines = self._read_schedule().splitlines()
        except (DataError, OSError) as error:
            return Contents([], [str(error)], {}, whole=False)
        entries: dict[str, Entry] = {}
        parsed: dict[str, Entry | str] = {}
        problems, named, broken = [], set(), set()
        by_lower_name = {name.lower(): name for name in scripts}
        for number, line in enumerate(map(str.strip, lines), 1):
            named.add(job_of(line.lstrip("# ")))  # a line that is commented out is paused, not unscheduled
            if not line or line.startswith("#"):
                continue
            try:
                entry = parsed[line] = self._lines.get(line) or self._parse(line)
                if isinstance(entry, str):
                    raise DataError(entry)
                if not entry.job.startswith(DATASET):
                    self.file(entry.job)
                if entries.setdefault(entry.identity, entry) is not entry:
                    raise DataError("an earlier line has the same job and schedule")
            except DataError as error:
                problems.append(f"{self.path / SCHEDULE_FILE}, line {number}: {error}")
                broken |= {job_of(line), *scripts_meant(line, by_lower_name)}
        self._lines = parsed
        daily = [daily_checks(self._config)] * (CHECKS not in named and os.path.lexists(self.path / CHECKS))
        return Contents(
            [*entries.values(), *daily], problems, scripts, frozenset(named | broken), frozenset(broken)
        )

    def _parse(self, line: str) -> Entry | str:
        try:
            return parse_line(line, self._config)
        except DataError as error:
            return str(error)

    def _scripts(self) -> dict[str, str]:
        found = {}
        for entry in os.scandir(self.path):
            name = entry.name
            if name.lower().endswith(".py") and not name.startswith(("_", ".")) and name.isprintable():
                try:
                    info = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if info.st_size:
                    found[name] = f"{info.st_size} {info.st_mtime_ns}"
            elif name != SCHEDULE_FILE and name.lower() in (SCHEDULE_FILE, "schedule", "schedule.txt.txt"):
                raise DataError(f"rename {self.path / name} to {SCHEDULE_FILE}")
        if len(found) > MAX_JOBS:
            raise DataError(f"{self.path} has over {MAX_JOBS:,} scripts")
        return found

    def _read_schedule(self) -> str:
        path = self.path / SCHEDULE_FILE
        if not os.path.lexists(path):
            self._text = None
            return ""
        if path.is_symlink():
            raise DataError(f"{path} is a link, which the scheduler does not follow")
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            self._require_owners(str(path), os.fstat(file.fileno()))
            if has_writer(file.fileno()):
                if self._text is None:
                    raise DataError(f"{path} is still open for writing")
                return self._text
            content = file.read(MAX_SCHEDULE_BYTES + 1)
        if len(content) > MAX_SCHEDULE_BYTES:
            raise DataError(f"{path} is over the limit of {MAX_SCHEDULE_BYTES >> 20} MiB")
        if b"\0" in content:
            raise DataError(f"{path} is not UTF-8 text; save it as that")
        text = content.decode("utf-8-sig", "replace")
        if sum(1 for line in text.splitlines() if line.strip()) > MAX_JOBS:
            raise DataError(f"{path} is over the limit of {MAX_JOBS:,} lines")
        self._text = text
        return text

    def is_being_written(self, script: str) -> bool:
        return is_being_written(self.path / script, follow_links=False)


class OperatorChecks(Folder):
    """The `[[checks]]` of tickplant.toml, which run as the scheduler's own user."""

    def __init__(self, file: Path, database: Path, config: SchedulerConfig) -> None:
        super().__init__(OPERATOR, FolderConfig(folder=file.parent, database=database), config)
        self._file = file

    def account(self) -> Account:
        return Account(os.geteuid(), os.getegid(), os.getgroups(), os.path.expanduser("~"))

    def file(self, job: str) -> Path:
        if job != CHECKS:
            raise DataError(f"{OPERATOR} has only the job {CHECKS}")
        return self._file

    def read(self) -> Contents:
        return Contents([daily_checks(self._config)], [], {})


def daily_checks(config: SchedulerConfig) -> Entry:
    return Entry.of(config, CHECKS, END_OF_DAY, description="quality checks", after="jobs")
