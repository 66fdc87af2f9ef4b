import dataclasses
import json
import os
import subprocess
import sys

import psutil
import pytest

import tickplant
from tick.net.keys import Key, KeyRing, User
from tickplant.scheduling.config import FolderConfig
from tickplant.scheduling.warden import MAX_LOG_BYTES
from tickplant.testing import wait_until

ALICE, BOB = 61_001, 61_002
WITH_A_DETACHED_CHILD = """
    import os, signal, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN if {deaf} else signal.SIG_DFL)
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(os.getpid(), file=open("pids", "a"), flush=True)
        held = b"x" * {size}
    time.sleep(600)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a detached child is out of reach")


@on_linux
@pytest.mark.parametrize("deaf", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_job_that_hangs_is_ended_with_its_children(bench, deaf):
    bench.write("a.py", WITH_A_DETACHED_CHILD.format(deaf=deaf, size=1))
    bench.schedule("a.py|0 13 * * *||timeout=10m")
    bench.step("1h")
    [child] = bench.until(lambda: bench.lines("pids"))
    assert bench.settle("10m") == ["timed out"]
    assert not psutil.pid_exists(int(child)) or psutil.Process(int(child)).status() == "zombie"


@on_linux
def test_a_childs_memory_counts_against_the_job(bench):
    bench.write("a.py", WITH_A_DETACHED_CHILD.format(deaf=False, size=100 << 20))
    bench.schedule("a.py|0 13 * * *||memory=64MiB")
    assert bench.settle("1h") == ["out of memory"]
    assert "over its limit of 64" in bench.runs[0]["note"]


@on_linux
def test_mapped_history_does_not_count_and_a_flood_of_output_keeps_its_end(bench):
    script = """
        import mmap, sys, time
        with open("part", "w+b") as file:
            file.truncate(100 << 20)
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        sum(mapped[::4096]), time.sleep(0.3)
        for _ in range(100):
            sys.stdout.write("x" * 100_000)
        print("the end")
    """
    bench.write("a.py", script)
    bench.schedule("a.py|0 13 * * *||memory=64MiB")
    assert bench.settle("1h") == ["succeeded"]
    assert bench.jobs.logs("a.py").endswith("the end\n") and len(bench.jobs.logs(1)) <= MAX_LOG_BYTES


def test_a_job_inherits_no_secret(bench, monkeypatch):
    monkeypatch.setenv("TICKPLANT_SMTP_PASSWORD", "hunter2")
    bench.write("a.py", "import os; print(os.environ)")
    bench.jobs.request("a.py")
    assert bench.settle() == ["succeeded"]
    assert "PATH" in bench.jobs.logs(1) and "hunter2" not in bench.jobs.logs(1)


def give(path, uid):
    for each in [path, *path.rglob("*")]:
        os.chown(each, uid, 0)


def test_a_job_runs_as_its_folders_owner_and_sees_nobody_elses_files(new_bench, open_folder):
    bench = new_bench(open_folder, users=("alice", "bob"), python=open_folder / "python")
    bench.write("a.py", "open('private', 'w').write('alpha')")
    look = """
        import json, os
        others = ["../alice/private", "../state/history.sqlite", "../state/logs/1.log"]
        readable = [path for path in others if os.access(path, os.R_OK)]
        print(json.dumps([os.getuid(), os.getgid(), os.getgroups(), readable, os.getenv("TICKPLANT_KEY")]))
    """
    bench.write("b.py", look, "bob")
    give(bench.folder, ALICE), give(bench.root / "bob", BOB)
    for job in ("a.py", "b.py"):
        bench.jobs.request(job)
        bench.settle()
    assert (bench.folder / "private").stat().st_uid == ALICE
    assert json.loads(bench.jobs.logs("b.py")) == [BOB, BOB, [], [], None]
    bench.stop()


def test_nobody_can_have_a_script_run_as_someone_else(new_bench, open_folder):
    bench = new_bench(open_folder, users=("alice", "bob"), python=open_folder / "python")
    give(bench.folder, ALICE), give(bench.write("planted.py"), BOB)
    bench.jobs.request("planted.py")
    bench.write("b.py", user="bob")
    bench.jobs.request("b.py")
    (bench.root / "bob").rename(bench.root / "roots")
    (bench.root / "bob").symlink_to("roots")
    os.lchown(bench.root / "bob", BOB, BOB)
    assert bench.settle() == ["refused"] * 2
    assert ["another user" in run["note"] for run in bench.runs] == [True, True]
    bench.stop()


@pytest.mark.slow
def test_an_operator_who_is_not_root_runs_their_own_folder_and_no_other(open_folder):
    for user, uid in (("alice", ALICE), ("bob", BOB)):
        (open_folder / user).mkdir()
        (open_folder / user / "a.py").write_text("import os; print(os.getuid())")
        give(open_folder / user, uid)
    operate = """if True:
        import tickplant.scheduling.engine as engine, tickplant.scheduling.jobs as jobs, tickplant
        folders = {"alice": ".", "bob": "../bob"}
        setup = tickplant.Scheduler(directory="state", jobs=folders, python="../python").setup
        asked = jobs.Jobs(setup)
        with engine.driving(setup, asked.request("alice/a.py")) as step:
            while asked.runs()["status"][0].as_py() in ("queued", "running"):
                step()
        print(asked.logs(1), asked.jobs("bob")["problem"][0])
    """
    done = subprocess.run(
        [open_folder / "python", "-c", operate],
        **{"user": ALICE, "cwd": open_folder / "alice", "env": {"HOME": str(open_folder / "alice")}},
        **{"capture_output": True, "text": True, "timeout": 100},
    )
    assert done.stdout.startswith(f"{ALICE}\n") and "only root can run jobs as" in done.stdout, done


@pytest.mark.slow
def test_another_user_reads_the_ticks_that_their_key_allows_and_only_shared_tables(new_bench, open_folder):
    owner, key, users = Key.find(), Key.new(Key.find().public), open_folder / "users.json"
    KeyRing(owner, users).save([User("alice", key.verifier, key.public, read=["trade"])])
    bench = new_bench(open_folder, users=("alice", "bob"), python=open_folder / "python")
    key.save(bench.folder / "user.key")
    start = "import tickplant; db = tickplant.job().db\n"
    saves = (
        "for name in 'open', 'private': db.save(name, db.select('trade'), method='flat')\ndb.share('open')\n"
    )
    bench.write("a.py", start + saves + "print(db.tables())")
    bench.write("b.py", start + "print(db.tables(), db.select('open')['price'][0])", "bob")
    give(bench.folder, ALICE), give(bench.root / "bob", BOB)
    with tickplant.Stack(tickplant.Market.tables, open_folder, users=users) as stack:
        with stack.publisher() as feed:
            feed.publish("trade", ("AAPL", 189.5, 100))
        stack.drain()
        bob = FolderConfig(folder=bench.root / "bob", mounts=[bench.folder / "db"])
        bench.setup = dataclasses.replace(
            bench.setup,
            rdb=stack.rdb.address,
            database=open_folder / "db",
            jobs=bench.setup.jobs | {"bob": bob},
        )
        for job in ("a.py", "b.py"):
            bench.jobs.request(job)
            wait_until(lambda: bench.step() or not bench.engine.workers, 200)
    assert [run["output"] for run in bench.runs] == ["['open', 'private', 'trade']\n", "['open'] 189.5\n"]
    bench.stop()
