"""A write is stopped at each of its system calls in turn: by a kill, a power cut or a failing disk."""

import errno
import itertools
import os
import shutil
import signal
import stat
import threading

import pytest

import hdb
import tick

DAY = "2026-01-05"
CALLS = ("write", "fsync", "rename", "link", "unlink", "mkdir", "rmdir", "chmod")


def state(path):
    db = hdb.Database(path)
    with db.snapshot(live=lambda position: []) as everything:
        return db.captured(), [
            {name: view.select(name)["size"].to_pylist() for name in view.tables()}
            for view in (db, everything)
        ]


def parts_on_disk(path):
    return sorted(path.rglob("*.arrow"))


@pytest.fixture(params=["end of day", "replace"])
def write(request, db, capture, trades):
    capture(db, "2026-01-02", trade=trades(seed=1), fill=trades(seed=2))
    capture(db, DAY, spill=True, trade=trades(seed=3))
    if request.param == "replace":
        return lambda db: db.save("trade", trades(seed=4), date="2026-01-02")
    return lambda db: capture(db, DAY, trade=trades(seed=4), fill=trades(seed=5))


@pytest.fixture
def copies(db, tmp_path):
    return (hdb.Database(shutil.copytree(db.path, tmp_path / str(number))) for number in itertools.count())


def intercept(patch, before):
    def wrap(name, call):
        def wrapped(*args, **options):
            before(name, *args)
            return call(*args, **options)

        return wrapped

    for name in CALLS:
        patch.setattr(os, name, wrap(name, getattr(os, name)))


def outcomes(db, write, copies):
    finished = next(copies)
    write(finished)
    return state(db.path), state(finished.path)


def assert_recovers(db, write, old, new):
    found = state(db.path)
    assert found in (old, new)
    assert db.verify() == []
    if found == old:
        write(db)
    db.clean()
    assert state(db.path) == new
    assert parts_on_disk(db.path) == sorted(path for name in db.tables() for path in all_files(db, name))
    return found == new


def all_files(db, name):
    return db.snapshot(live=lambda position: []).files(name)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(db, write, copies):
    old, new = outcomes(db, write, copies)
    committed = []
    for step, copy in enumerate(copies):
        if not (child := os.fork()):
            calls = itertools.count()
            try:
                intercept(
                    pytest.MonkeyPatch(),
                    lambda *_, calls=calls, step=step: (
                        next(calls) == step and os.kill(os.getpid(), signal.SIGKILL)
                    ),
                )
                write(copy)
            finally:
                os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            break
        committed.append(assert_recovers(copy, write, old, new))
    assert committed == sorted(committed) and committed.count(False) > 10 and committed.count(True) > 2


def test_a_full_disk_at_any_step_is_reported_and_harms_nothing(db, write, copies):
    old, new = outcomes(db, write, copies)
    messages = []
    for step, copy in enumerate(copies):
        calls = itertools.count()

        def fail(*_, calls=calls, step=step):
            if next(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            intercept(patch, fail)
            try:
                write(copy)
            except tick.Error as error:
                messages.append(str(error))
        if next(calls) <= step:
            break
        assert_recovers(copy, write, old, new)
    assert all("No space left" in message for message in messages)
    assert any("table 'trade'" in message for message in messages)


class Platter:
    """What a power cut leaves: files as they were last synced, under synced names or under all names."""

    def __init__(self, root):
        self.root, self.contents, self.entries, self.held = root, {}, {}, []
        for path in (root, *root.rglob("*")):
            self.sync(path)

    def hold(self, path):
        self.held.append(os.open(path, os.O_RDONLY))  # so that its inode number is not reused
        return os.fstat(self.held[-1])

    def sync(self, path):
        status = self.hold(path)
        if stat.S_ISDIR(status.st_mode):
            self.entries[status.st_ino] = {entry.name: self.hold(entry) for entry in path.iterdir()}
        else:
            self.contents[status.st_ino] = path.read_bytes()

    def observe(self, call, target, *_):
        if call == "fsync":
            inode = os.fstat(target).st_ino
            self.sync(
                next(path for path in (self.root, *self.root.rglob("*")) if path.stat().st_ino == inode)
            )

    def image(self, path, status, eager):
        """`eager` tells which folders' unsynced entries reached the disk anyway."""
        if not stat.S_ISDIR(status.st_mode):
            return self.contents.get(status.st_ino, b"")
        entries = self.entries.get(status.st_ino, {})
        if eager(path) and path.exists():
            entries = {entry.name: entry.stat() for entry in path.iterdir()}
        return {name: self.image(path / name, entry, eager) for name, entry in entries.items()}


def restore(image, path):
    if isinstance(image, bytes):
        return path.write_bytes(image)
    path.mkdir()
    for name, entry in image.items():
        restore(entry, path / name)


def test_a_power_cut_at_any_step_leaves_the_old_state_or_the_new(db, write, copies, tmp_path):
    old, new = outcomes(db, write, copies)
    platter, images, root = Platter(db.path), [], db.path
    eager_folders = (lambda path: False, lambda path: path == root, lambda path: path != root)

    def cut(*call):
        for eager in eager_folders:
            if (image := platter.image(root, root.stat(), eager)) not in images:
                images.append(image)
        platter.observe(*call)

    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, cut)
        write(db)
    restore(platter.image(root, root.stat(), eager_folders[0]), tmp_path / "after")
    for descriptor in platter.held:
        os.close(descriptor)
    assert state(tmp_path / "after") == new
    committed = set()
    for number, image in enumerate(images):
        restore(image, tmp_path / f"cut{number}")
        committed.add(assert_recovers(hdb.Database(tmp_path / f"cut{number}"), write, old, new))
    assert committed == {False, True}


def test_a_snapshot_keeps_its_parts_while_they_are_replaced(db, trades, plain, parted):
    db.save("trade", trades(seed=1), date=DAY)
    mapped, snapshot = db.select("trade"), hdb.Database(db.path).snapshot()
    db.save("other", trades(), date=DAY)
    db.save("trade", trades(seed=2), date=DAY)
    db.remove("other", all_dates=True)
    assert plain(snapshot.select("trade")) == parted(trades(seed=1))
    snapshot.close()
    db.clean()
    assert parts_on_disk(db.path) == db.files("trade")
    assert plain(mapped) == parted(trades(seed=1))


def test_readers_never_fail_or_see_a_mix_while_a_writer_replaces(db, trades):
    def replace(seed):
        with db.transaction() as transaction:
            for day in (DAY, "2026-01-06"):
                transaction.save("trade", trades(seed=seed), date=day)

    replace(0)
    writer = threading.Thread(target=lambda: [replace(seed) for seed in range(1, 30)])
    writer.start()
    seen = set()
    while writer.is_alive():
        sizes = hdb.Database(db.path).select("trade")["size"].to_numpy()
        [seed] = set(sizes // 1_000_000)
        assert len(sizes) == 400
        seen.add(seed)
    writer.join()
    assert len(seen) > 1
