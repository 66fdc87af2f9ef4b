"""kola is the independent client. aiokdb's codec makes and reads the messages that kola cannot."""

import datetime as dt
import ssl
import struct

import aiokdb as q
import kola
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import trustme
from aiokdb.compress import compress
from aiokdb.extras import ktnf, ktni, ktns
from hypothesis import given, settings
from hypothesis import strategies as st
from kola.exceptions import KolaAuthError

import tick
import tickplant
from tests.tickplant.operations.sites import RawKdb, kdb_login
from tick.values.times import instant
from tickplant.gateways.kdb.decoding import decode
from tickplant.gateways.kdb.updates import on_a_date
from tickplant.gateways.logins import password
from tickplant.testing import ManualClock

K, SYNC = q.TypeEnum, q.MessageType.SYNC
NEW_YEAR_Q = 820_540_800 * 10**9  # 2026-01-01, from q's epoch
NEW_YEAR = instant("2026-01-01T00:00Z")


@pytest.fixture
def client(site):
    connected = kdb_login(site, "owner", site.key())
    connected.connect()
    yield connected
    connected.disconnect()


@pytest.fixture
def raw(site):
    with RawKdb(site.address("kdb"), f"owner:{password(site.key(), 'kdb')}") as connected:
        yield connected


def upd(table, data):
    return q.b9(q.kk(q.ks(".u.upd"), q.ks(table), data), SYNC)


def nanoseconds(rows):
    return rows["time"].cast(pa.int64()).to_pylist()


def every_type(sym):
    moment = dt.datetime(2026, 1, 5, 14, 30)
    return pl.DataFrame(
        [
            pl.Series("time", [moment] * 2, pl.Datetime("ns")),
            pl.Series("sym", [sym] * 2, pl.Categorical),
            pl.Series("at", [dt.datetime(1999, 12, 31), None], pl.Datetime("ns")),
            pl.Series("day", [moment.date(), None]),
            pl.Series("span", [dt.timedelta(seconds=-1.5), None], pl.Duration("ns")),
            pl.Series("venue", ["é", None], pl.Categorical),
            pl.Series("text", ["naïve", ""]),
            pl.Series("flag", [True, False]),
            pl.Series("i8", [-128, None], pl.Int16),
            pl.Series("i16", [-7, None], pl.Int16),
            pl.Series("i32", [-7, None], pl.Int32),
            pl.Series("i64", [2**62 + 1, None]),
            pl.Series("f32", [0.5, None], pl.Float32),
            pl.Series("f64", [0.1, None]),
        ]
    )


def test_types_nulls_and_the_epoch_convert_both_ways(site, client, logged):
    sent, subscriber = every_type("KTYPES"), kdb_login(site, "owner", site.key())
    name, schema = subscriber.sync(".u.sub", "every", "KTYPES")
    assert (name, schema.columns, len(schema)) == ("every", sent.columns, 0)
    client.sync(".u.upd", "every", sent)
    stored = pl.from_arrow(logged("every", "KTYPES"))
    assert stored.with_columns(pl.col("time", "at").dt.replace_time_zone(None)).rows() == sent.rows()
    function, name, received = subscriber.receive()
    assert (function, name, received.schema) == ("upd", "every", sent.schema)
    assert received.rows() == sent.with_columns(pl.col("venue").fill_null("")).rows()
    subscriber.disconnect()


def test_async_batches_arrive_equal(client, logged):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"price": random.random(50_000), "size": random.integers(-(2**62), 2**62, 50_000)})
    for batch in frame.select(pl.lit("BULK", pl.Categorical).alias("sym"), pl.all()).iter_slices(1_000):
        client.asyn(".u.upd", "trade", batch)
    client.sync("::")
    assert pl.from_arrow(logged("trade", "BULK").select(["price", "size"])).equals(frame)


def test_rows_and_columns_take_a_timestamp_a_timespan_or_no_time(raw, logged):
    now = instant(dt.datetime.now(dt.UTC))
    span = q.ka(-K.KN)
    span.data = struct.pack("<q", since_midnight := now % (86_400 * 10**9))
    sym, syms = q.ks("FORM"), ktns("FORM")
    forms = [
        q.kk(q.kp(NEW_YEAR_Q), sym, q.kj(0)),
        q.kk(ktni(K.KP, NEW_YEAR_Q + 1), syms, ktni(K.KJ, 1)),
        q.xd(ktns("n", "sym", "time"), q.kk(q.ki(2), sym, q.kp(NEW_YEAR_Q + 2))),
        q.kk(ktni(K.KT, since_midnight // 10**6 - 1), syms, ktni(K.KH, 3)),
        q.kk(span, sym, q.kj(4)),
        q.xt(q.xd(ktns("time", "sym", "n"), q.kk(ktni(K.KN, since_midnight), syms, ktni(K.KJ, 5)))),
        q.kk(q.cv("FORM"), q.kj(6)),
        q.kk(syms, ktni(K.KJ, 7)),
    ]
    for data in forms:
        assert q.d9(raw.ask(upd("open", data))) == q.kNil
    rows = logged("open", "FORM")
    assert rows["n"].to_pylist() == list(range(8))
    assert nanoseconds(rows)[:6] == [
        NEW_YEAR,
        NEW_YEAR + 1,
        NEW_YEAR + 2,
        (now // 10**6 - 1) * 10**6,
        now,
        now,
    ]
    assert nanoseconds(rows)[6] > now


def test_big_endian_and_compressed_messages_are_read(raw, logged):
    columns = struct.pack(">bbi", 0, 0, 3) + struct.pack(">bbiq", K.KP, 0, 1, NEW_YEAR_Q)
    columns += struct.pack(">bbi", K.KS, 0, 1) + b"JAVA\0" + struct.pack(">bbiq", K.KJ, 0, 1, 258)
    body = struct.pack(">bbi", 0, 0, 3) + struct.pack(">bbi", K.KC, 0, 6) + b".u.upd\xf5open\0" + columns
    assert q.d9(raw.ask(struct.pack(">BBHI", 0, SYNC, 0, 8 + len(body)) + body)) == q.kNil
    rows = logged("open", "JAVA")
    assert (nanoseconds(rows), rows["n"].to_pylist()) == ([NEW_YEAR], [258])
    packed = compress(upd("open", q.kk(ktns(*["ZIP"] * 500), ktni(K.KJ, *[9] * 500)))[8:])
    assert q.d9(raw.ask(struct.pack("<BBHI", 1, SYNC, 1, 8 + len(packed)) + packed)) == q.kNil
    assert logged("open", "ZIP")["n"].to_pylist() == [9] * 500


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (q.b9(q.cv('system "ls"'), SYNC), "evaluates no q"),
        (q.b9(q.kk(q.KFnAtom(prelude=b"\0\n\0", data=b"{x}"), q.kj(1)), SYNC), "evaluates no q"),
        (upd("opne", q.kk(q.ks("KBAD"), q.kj(1))), "did you mean 'open'"),
        (upd("open", q.kk(q.ks("KBAD"), q.kf(1.5))), "column 'n' takes int64"),
        (upd("open", q.kk(q.ks("KBAD"), q.kj(1), q.kj(2))), "but 3 were given"),
        (upd("open", q.kk(q.kj(NEW_YEAR_Q), q.ks("KBAD"), q.kj(1))), "epoch is unknown"),
        (upd("open", q.kk(q.kp(q.Infs.j), q.ks("KBAD"), q.kj(1))), "infinite"),
        (upd("open", q.kk(ktns("KBAD", ""), ktni(K.KJ, 1, 2))), "'sym' may not be null"),
        (upd("trade", q.kk(ktns("KBAD"), ktnf(K.KF, 1, 2), ktni(K.KJ, 1))), "differ in length"),
        (b"\1\1\0\0\x0e\0\0\0\7\0\xff\xff\xff\x7f", "longer than its message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_gets_a_q_error_and_the_connection_goes_on(raw, logged, message, cause):
    error = q.d9(raw.ask(message))
    assert error.t == K.KRR and cause in error.aS()
    assert q.d9(raw.ask(q.b9(q.cv(""), SYNC))) == q.kNil
    assert len(logged("open", "KBAD")) == len(logged("trade", "KBAD")) == 0


def test_a_message_over_the_limit_ends_the_connection_unread(raw):
    assert raw.ask(struct.pack("<BBHI", 1, SYNC, 0, 1 << 30)) == b""


def test_each_table_has_its_own_symbols_and_tables_stay_in_order(site, client):
    client.sync(".u.sub[`open;`SA`SB]")
    client.sync(".u.sub", "secret", "SC")
    with tick.Publisher(site.address("plant")) as feed:
        for n, (table, sym) in enumerate(
            [("open", "SC"), ("secret", "SC"), ("open", "SB"), ("secret", "SA")]
        ):
            feed.publish(table, (sym, n))
    with tick.Control(site.address("plant")) as plant:
        plant.end_of_day()
        today = dt.date.fromisoformat(plant.status()["date"])
    updates = [client.receive() for _ in range(2)]
    assert [(table, rows["n"].to_list()) for _, table, rows in updates] == [("secret", [1]), ("open", [2])]
    assert tuple(client.receive()) == (".u.end", today)


def test_a_stock_rdb_over_tls_gets_the_day_so_far_new_columns_and_one_end_of_day(tmp_path):
    authority, clock = trustme.CA(), ManualClock("2026-01-05T14:30Z")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(context := ssl.create_default_context())

    def connect(login):
        return RawKdb(listener.address, login, lambda s: context.wrap_socket(s, server_hostname="127.0.0.1"))

    columns = {"time": "timestamp", "sym": "symbol", "n": "int64"}
    with (
        tick.Tickerplant(
            0, tables={"t": tick.schema(**columns)}, log_directory=tmp_path / "log", clock=clock
        ) as plant,
        tickplant.KdbListener(
            0, tickerplant=plant.address, users={"q": "pass:word"}, certificate=tmp_path / "tls.pem"
        ) as listener,
        connect("q:pass:word") as feed,
        connect("q:pass:word") as rdb,
        connect("q:wrong") as stranger,
    ):
        assert (feed.admitted, stranger.admitted) == (True, False)
        feed.ask(upd("t", q.kk(q.ks("A"), q.kj(1))))
        schemas, log = q.d9(rdb.ask(q.b9(q.cv("(.u.sub[`;`];`.u `i`L)"), SYNC))).kK()
        name, empty = schemas.kK()[0].kK()
        assert (name.aS(), empty["sym"].attrib, log.kK()[0].aJ()) == ("t", q.AttrEnum.GROUPED, q.Nulls.j)
        assert list(q.d9(rdb.receive()).kK()[2]["n"].kJ()) == [1]
        plant.end_of_day()
        plant.alter({"t": tick.schema(**columns, ex="symbol")})
        assert q.d9(feed.ask(upd("t", q.kk(ktns("A", "B"), ktni(K.KJ, 2, 3), q.cv("N "))))) == q.kNil
        assert list(q.d9(rdb.receive()).kK()[2]["ex"].kS()) == ["N", ""]
        clock.advance("1d")
        function, date = q.d9(rdb.receive()).kK()
        assert (function.aS(), date.t, date.aI()) == (".u.end", -K.KD, 9_501)
        assert listener.status()["refusals"] == 1


def test_it_needs_a_login_and_beyond_loopback_a_certificate(site):
    host, port = site.address("kdb").split(":")
    with pytest.raises(KolaAuthError):
        kola.Q(host, int(port), "owner", "", timeout=60).connect()
    with pytest.raises(tick.DataError, match="none of them empty"):
        tickplant.KdbListener(tickerplant=site.address("plant"), users={"feed": ""})
    with pytest.raises(tick.DataError, match="needs a certificate"):
        tickplant.KdbListener(0, tickerplant=site.address("plant"), users={"a": "b"}, host="0.0.0.0").start()


@pytest.mark.parametrize(
    ("now", "time_of_day", "zone", "expected"),
    [
        ("2026-01-06T00:00:01Z", "23:59:59", "UTC", "2026-01-05T23:59:59Z"),
        ("2026-01-05T23:59:59Z", "00:00:01", "UTC", "2026-01-06T00:00:01Z"),
        ("2026-01-05T23:00:00Z", "09:30:00", "UTC", "2026-01-05T09:30:00Z"),
        ("2026-01-06T01:00:00Z", "19:59:00", "America/New_York", "2026-01-05T19:59:00-05:00"),
        ("2026-11-01T05:30:01Z", "01:30:00", "America/New_York", "2026-11-01T01:30:00-04:00"),
        ("2026-11-01T06:30:01Z", "01:30:00", "America/New_York", "2026-11-01T01:30:00-05:00"),
    ],
)
def test_a_time_of_day_gets_its_date_across_midnight_and_clock_changes(now, time_of_day, zone, expected):
    since_midnight = np.array([instant(f"1970-01-01T{time_of_day}Z")])
    assert on_a_date(since_midnight, zone, instant(now)).tolist() == [instant(expected)]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.tuples(st.integers(8, 120), st.integers(0, 255)), max_size=3), st.integers(9, 200))
def test_a_damaged_message_is_decoded_or_refused_and_never_crashes(changes, size):
    table = q.xt(
        q.xd(ktns("time", "sym", "n"), q.kk(ktni(K.KP, 1, 2), ktns("A", "B"), q.kk(q.cv("x"), q.kj(1))))
    )
    message = bytearray(upd("open", table))
    for at, byte in changes:
        message[at % len(message)] = byte
    try:
        decode(bytes(message[:size]))
    except tick.DataError:
        assert changes or size < len(message)
