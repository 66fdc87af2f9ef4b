"""Users' functions on their way to another process."""

import runpy
import traceback

import pytest

from rtp.queries.code import Code, with_version

SOURCE = "def post(table, data):\n    return (lambda: 1 / 0)()  # {}\n"


def dump_of(path, source):
    path.write_text(source)
    return Code(post_processor=runpy.run_path(path)["post"]).dump()


def test_a_traceback_shows_each_versions_own_lines_when_the_file_is_gone(tmp_path):
    path = tmp_path / "analytics.py"
    loaded = {remark: Code.load(dump_of(path, SOURCE.format(remark))) for remark in ("old", "newer")}
    path.unlink()
    for remark, code in loaded.items():
        with pytest.raises(ZeroDivisionError) as raised:
            code.post_processor("trade", None)
        for frame in traceback.extract_tb(raised.tb)[1:]:
            assert frame.filename.startswith(str(path)) and frame.line.endswith(f"# {remark}")


def test_only_a_change_to_the_functions_makes_a_new_version(tmp_path):
    first = dump_of(tmp_path / "cell.py", SOURCE.format("old"))
    same = dump_of(tmp_path / "cell.py", SOURCE.format("newer") + "unused = 1\n")
    other = dump_of(tmp_path / "cell.py", SOURCE.replace("1 /", "2 /"))
    assert Code.load(first).version == Code.load(same).version != Code.load(other).version
    assert with_version([first, other], same) == [other, same]
