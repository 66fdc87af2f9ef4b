import sys

import pytest

import tick


def problems(bench):
    return bench.jobs.jobs()["problem"].drop_null().to_pylist()


def test_each_bad_line_is_reported_with_its_number_and_the_rest_go_on(bench):
    bench.write("a.py"), bench.write("bad.py"), bench.write("../outside.py")
    (bench.folder / "link.py").symlink_to(bench.root / "outside.py")
    mistakes = {
        "bad.py|0 0 25 ? * *": "is not a schedule",
        "bad.py,0 0 17 ? * THU": "with | between",
        "bad.py|* * * * *||retrys=2": "did you mean 'retries'",
        "bad.py|* * * * *||zone=Mars": "unknown time zone",
        "bad.py|* * * * *||calendar=XNSY": "no exchange calendar",
        "bad.py|* * * * *||timeout=2h": "above the scheduler's limit",
        "bad.py|* * * * *||memory=lots": "memory",
        "bad.py|@eod||stop=16:00": "stop takes",
        "none.py|* * * * *": "no file",
        "../outside.py|* * * * *": "outside the drop folder",
        f"{bench.root}/outside.py|* * * * *": "outside the drop folder",
        "link.py|* * * * *": "outside the drop folder",
    }
    bench.schedule(*mistakes, "a.py|* * * * *")
    for number, (problem, cause) in enumerate(zip(problems(bench), mistakes.values(), strict=True), 1):
        assert f"schedule.txt, line {number}: " in problem and cause in problem
    bench.settle("1m")
    assert [(run["job"], run["status"]) for run in bench.runs] == [("a.py", "succeeded")]
    assert len(bench.causes) == len(mistakes)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfa.py|0 0 17 ? * THU|Thursdays|zone=Europe/Paris\r\n",
        b"# jobs\r\r  ./a.py | 0  0 17 ? * thu | caf\xe9 | Zone = Europe/Paris |\r",
        b"\n\na.py|0 17 * * 4|zone=Europe/Paris",
    ],
)
def test_a_schedule_as_people_type_it_means_the_same(bench, content):
    bench.write("a.py")
    (bench.folder / "schedule.txt").write_bytes(content)
    assert bench.jobs.upcoming(1)["local"].to_pylist() == ["Thu 2026-03-05 17:00:00 CET"]


@pytest.mark.parametrize(
    ("name", "encoding", "cause"),
    [("schedule.txt", "utf-16", "not UTF-8"), ("Schedule.TXT", "ascii", "rename")],
)
def test_no_script_counts_as_unscheduled_while_the_schedule_is_unreadable(bench, name, encoding, cause):
    bench.write("a.py")
    (bench.folder / name).write_text("a.py|0 0 17 ? * THU", encoding)
    assert bench.settle() == bench.settle("1m") == []
    assert cause in problems(bench)[0]


def test_a_dropped_script_runs_once_and_again_when_dropped_anew(bench):
    bench.write("a.py"), bench.write("_helper.py")
    assert (bench.settle(), bench.settle("2s")) == ([], ["succeeded"])
    bench.stop()
    assert bench.settle() == bench.settle("1h") == ["succeeded"]
    bench.write("a.py", "print('new')")
    assert (bench.settle(), bench.settle("2s")) == (["succeeded"], ["succeeded"] * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_a_copy_that_stalls_is_not_run_half_way(bench):
    with open(bench.folder / "a.py", "w") as copy:
        print("print('first half')", file=copy, flush=True)
        assert bench.settle() == bench.settle("1h") == []
        print("print('second half')", file=copy)
    bench.settle(), bench.settle("2s")
    assert [run["output"] for run in bench.runs] == ["first half\nsecond half\n"]


def test_edits_take_effect_and_removing_a_line_does_not_run_its_script(bench):
    bench.write("a.py")
    bench.schedule("a.py|0 13 * * *")
    bench.schedule("a.py|30 12 * * *")
    assert bench.settle("30m") == bench.settle("1h") == ["succeeded"]
    bench.schedule("")
    assert bench.settle("1d") == ["succeeded"]


def test_a_script_swapped_for_a_link_after_it_was_queued_is_refused(bench):
    script = bench.write("a.py")
    bench.jobs.request("a.py")
    script.unlink()
    script.symlink_to(bench.write("../outside.py"))
    assert bench.settle() == ["refused"] and not bench.lines()
    with pytest.raises(tick.DataError, match="no job"):
        bench.jobs.request("../outside.py")


@pytest.mark.parametrize("name", [".", "a.py", "schedule.txt"])
def test_what_anyone_could_edit_is_not_run(bench, name):
    bench.write("a.py")
    bench.schedule("a.py|* * * * *")
    (bench.folder / name).chmod(0o777)
    assert bench.settle("1m") == [] and "chmod o-w" in problems(bench)[0]


def test_a_schedule_that_is_a_link_is_not_read(bench):
    (bench.folder / "schedule.txt").symlink_to(bench.write("../secret", "swordfish|x"))
    assert "is a link" in problems(bench)[0] and "swordfish" not in str(problems(bench))


@pytest.mark.parametrize(
    "line", ["A.PY|0 17 * * *", '"a.py"|"0 17 * * *"', "0 17 * * * python a.py", "a|0 17 * * *"]
)
def test_a_script_that_a_bad_line_means_is_not_run_as_dropped(bench, line):
    bench.write("a.py"), bench.write("data.py")
    bench.schedule(line)
    bench.settle("2s")
    assert [run["job"] for run in bench.runs] == ["data.py"] and len(problems(bench)) == 1


@pytest.mark.parametrize("third", ["retrys=2", "retrys=2 zone=Asia/Tokyo", "daily zone=Asia/Tokyo"])
def test_options_are_never_taken_for_a_description(bench, third):
    bench.write("a.py")
    bench.write("schedule.txt", f"a.py|0 17 * * *|{third}")
    assert "there is no option" in problems(bench)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_a_schedule_that_is_open_for_writing_at_the_start_is_not_taken_as_empty(bench):
    bench.write("a.py")
    bench.schedule("a.py|0 13 * * *")
    bench.stop()
    with open(bench.folder / "schedule.txt", "a"):
        bench.step("2h")
    assert bench.settle() == ["succeeded"]


def test_slots_that_pass_while_a_line_has_a_mistake_are_made_up(bench):
    bench.write("a.py")
    bench.schedule("a.py|@eod")
    bench.schedule("a.py|@eod||retrys=2")
    bench.step("2d")
    bench.schedule("a.py|@eod||retries=2")
    assert bench.settle() == ["succeeded"] * 2
