import pytest

import tick
from tickplant.config import load, sections, template, users
from tickplant.supervisor.processes import build
from tickplant.supervisor.supervisor import next_delay_s

TABLES = '[tables]\nt = { time = "timestamp", sym = "symbol" }\n'


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "tickplant.toml").write_text(text, encoding)
        return load(tmp_path)

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[plnt]", "unknown key plnt; did you mean 'plant'"),
        ('[plant]\nrollat = "17:00"', "unknown key plant.rollat; did you mean 'roll_at'"),
        (
            "[processors.plant_x]\nsubscription = []",
            "processors.plant_x.subscription; did you mean 'subscriptions'",
        ),
        ("[processors.port]\nkep = true", "processors.port.kep; did you mean 'keep'"),
        ('[alerts.smtp]\nhots = "a"', "alerts.smtp.hots; did you mean 'host'"),
        ('[jobs.ann]\nfoldr = "a"', "jobs.ann.foldr; did you mean 'folder'"),
        ('[tables.u]\ntime = "timestmp"', "tables.u.time: unknown type 'timestmp'; did you mean 'timestamp'"),
        ('[tables.u]\nsym = "symbol"', "table 'u' must start with time"),
        ('[plant]\nroll_at = "5pm"', "plant.roll_at: .* like '17:00 America/New_York'"),
        ('[plant]\nport = "5010"', "plant.port: it should be a valid integer, not '5010'"),
        ("[chain]\ninterval = 100", "chain.interval: 100 is not a duration"),
        ("[rdb]\nport = 5010", "plant and rdb both have port 5010"),
        (
            '[processors.p]\nsubscriptions = ["tt"]',
            "processors.p.subscriptions: no table 'tt'; did you mean 't'",
        ),
        ('[processors.p]\nstate = "a.b"', "processors.p.state: 'a.b' must be written as 'module:function'"),
        ("[processors.rdb]", "two processes are called 'rdb'"),
        ('[users.ann]\nadmin = "no"', "users.ann.admin: it should be a valid boolean"),
        ("[plant\n", "is not TOML.*line 3"),
    ],
)
def test_a_mistake_names_its_key_and_the_nearest_right_one(written, text, message):
    with pytest.raises(tick.DataError, match=message):
        written(TABLES + text)


def test_a_newer_format_is_refused(written):
    with pytest.raises(tick.DataError, match="reads 1, not 2"):
        written("format = 2\nnovelty = 1\n" + TABLES)


def test_one_port_moves_the_stack_and_paths_follow_the_file(written, tmp_path, monkeypatch):
    written(
        f'mounts = ["other"]\n{TABLES}[plant]\nport = 7000\n[kdb]\n[replicas.r]\n'.replace("\n", "\r\n"),
        "utf-8-sig",
    )
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    project = load()
    ports = {name: listener.port for name, listener in project.listeners.items()}
    assert ports == {"plant": 7000, "chain": 7003, "rdb": 7001, "r": 7010, "kdb": 7004}
    assert (project.database_path, project.mounts) == (tmp_path / "data" / "db", [tmp_path / "other"])


def test_a_function_that_cannot_be_loaded_is_named(written, tmp_path):
    (tmp_path / "my_steps.py").write_text("def enrich(table, data): pass\n")
    project = written(TABLES + '[processors.p]\npost_processor = "my_steps:enrch"')
    with pytest.raises(tick.DataError, match=r"processors\.p\.post_processor: .*did you mean 'enrich'"):
        build(project, "p")


def test_the_template_is_valid_with_every_section_switched_on_and_is_never_overwritten(tmp_path):
    config, *_ = template.write(tmp_path, 5010)
    lines = config.read_text().splitlines()
    config.write_text("\n".join(x.removeprefix("# ") if x[2:3] != "E" else x for x in lines))
    assert {"scheduler", "gateway", "kdb", "metrics"} < load(config).listeners.keys()
    with pytest.raises(tick.DataError, match="exists"):
        template.write(tmp_path, 5010)


def test_keys_are_private_and_a_failed_add_changes_nothing(written, tmp_path):
    project, key_file = written(TABLES), tmp_path / "ann.key"
    with pytest.raises(tick.DataError, match="no table 'x'"):
        users.add(project, "ann", key_file, sections.Rights(publish=["x"]))
    assert project.path.read_text() == TABLES and not key_file.exists()
    users.add(project, "ann", key_file, sections.Rights(read=["t"]))
    assert users.with_keys(project)["ann"].read == load(project.path).users["ann"].read == ["t"]
    assert key_file.stat().st_mode & 0o777 == project.users_file.stat().st_mode & 0o777 == 0o600
    assert tick.Key.find(key_file).secret.hex() not in project.users_file.read_text()
    with pytest.raises(tick.DataError, match="revoke it first"):
        users.add(load(project.path), "ann", tmp_path / "again.key")
    users.apply(written(TABLES))
    assert users.with_keys(project) == {}


def test_restarts_back_off_and_start_over_after_a_steady_run():
    delays = [0]
    for _ in range(11):
        delays.append(next_delay_s(delays[-1], lived_s=1))
    assert delays[1:] == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    assert next_delay_s(30, lived_s=61) == 0.1
