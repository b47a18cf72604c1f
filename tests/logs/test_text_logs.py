"""Tidy logs, and text as spreadsheets and people write it."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.logs import LogSettings, read_logs, write_log
from realgap.logs.formats import cells, delimited

CLEAN = "time,hip.position,hip.command\n0,0.25,-1.5\n0.01,,1234.5\n0.02,0.5,2\n"
EUROPEAN = CLEAN.replace(",", ";").translate({ord("."): ","}).replace("hip,", "hip.")
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",,", ",nan,").replace(",", "   "),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234", "1.234"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "byte-order mark": "\ufeff" + CLEAN,
    **{name: ("\ufeff" + CLEAN).encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-le")},
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "title": "Run 3 of 2026-01-02,,\n,,\n" + CLEAN,
    "settings above": "sep=,\nmass,0.5\nlength,0.1\n\n" + CLEAN,
    "comments": "# rig 2\n# " + CLEAN.replace("0.02,", "# bumped, 2 times\n0.02,"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "letter case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "units row": CLEAN.replace("command\n", "command\ns,rad,rad\n"),
    "repeated header": CLEAN.replace("0.02,", "time,hip.position,hip.command\n0.02,"),
    "totals": CLEAN + "Total,0.75,1235\n",
    "typeset minus": CLEAN.replace("-", "−"),
    "not available": CLEAN.replace(",,", ",#N/A,"),
    "no last line end": CLEAN.rstrip(),
    "zeros after a power cut": CLEAN + "\0" * 99,
}
numbers = st.floats(allow_infinity=False, width=64)


@pytest.fixture
def read(tmp_path, arm):
    def read(text, **settings):
        (tmp_path / "run.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs([tmp_path / "run.csv"], arm, LogSettings(**settings))[0]

    return read


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("bulk", [1, delimited.BULK])
def test_variant_reads_as_the_clean_file(read, monkeypatch, variant, bulk):
    monkeypatch.setattr(delimited, "BULK", bulk)
    log = read(VARIANTS[variant])
    assert (log.name, log.time.tolist()) == ("run.csv", [0, 0.01, 0.02])
    assert list(log.channels) == ["hip.position", "hip.command"]
    np.testing.assert_equal(log.channels["hip.position"], [0.25, np.nan, 0.5])
    np.testing.assert_equal(log.channels["hip.command"], [-1.5, 1234.5, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,hip.position\n", "empty"),
        (CLEAN.replace("hip.p", "hpi.p"), "line 1: unknown joint 'hpi'.*logs.rename"),
        (CLEAN.replace("position", "postion"), "line 1: unknown quantity.*'position'"),
        (CLEAN.replace("\n0.02", "\n\n0.005"), "line 5: time runs backwards.*split"),
        (CLEAN.replace("0.01,", ","), "line 3: the time is missing"),
        (CLEAN.replace("0.01,", "#DIV/0!,"), "line 3: '#DIV/0!' is not a number"),
        (CLEAN.replace("0.5", "O.5"), "line 4, column 'hip.position': 'O.5' is not a number"),
        (CLEAN.replace("-1.5", "(1.5)"), "line 2, column 'hip.command'"),
        (CLEAN.replace("0.5", "inf"), "line 4.*infinite"),
        (CLEAN.replace(",,", ","), "line 3: there are 2 cells"),
        (CLEAN.replace("0.5", "0,5"), "line 4: there are 4 cells"),
        (CLEAN.replace("command", "position"), "two columns are named"),
        ("time;hip.position\n0;1,234\n1;2,345\n", "line 2.*decimals or thousands"),
        (("# 20 °C\n" + CLEAN).encode("cp1252"), 'encoding = "cp1252".*"utf-16"'),
        ("time,hip.position\n" + "1" * (1 << 21), "characters a line"),
        ("time" + ",c" * 20_000 + "\n", "10,000 columns"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_text_is_refused_with_its_place(read, text, message):
    with pytest.raises(InputError, match=f"run.csv.*{message}"):
        read(text)


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: no such file"):
        read_logs([tmp_path / "gone.csv"])


def test_settings_settle_what_text_leaves_open(read):
    assert len(read(("# 20 °C\n" + CLEAN).encode("cp1252"), encoding="cp1252").time) == 3
    assert len(read(CLEAN.encode("utf-16"), encoding="cp1252").time) == 3
    log = read("time;hip.position\n0;1,234\n1;2,345\n", decimal=",")
    assert log.channels["hip.position"].tolist() == [1.234, 2.345]


def test_a_tidy_log_is_kept_whole_and_never_fixed(read):
    log = read(
        "time,hip.position,hip.temperature,odom.velocity_x,run,remark\n"
        "1000,179,30,1,7,a\n1010,-179,31,2,8,b\n1010,,,,,\n"
    )
    assert log.time.tolist() == [1000, 1010, 1010]
    assert len(log.channels) == 5
    np.testing.assert_equal(log.table(["hip.position", "run"]), [[179, 7], [-179, 8], [np.nan] * 2])


def test_a_tidy_log_needs_no_heavy_import(tmp_path):
    (tmp_path / "run.csv").write_text(CLEAN)
    code = "import sys, realgap.logs as logs; logs.read_logs(['run.csv']); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "realgap.logs.tidy" in done.stdout.split()
    assert not {"pyarrow", "scipy", "rosbags", "mujoco", "h5py"} & set(done.stdout.split())


def test_names_are_not_written_as_formulas(tmp_path):
    write_log(Log("", np.zeros(1), {"=a.position": np.ones(1)}), tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_text() == "time,'=a.position\n0.0,1.0\n"
    assert list(read_logs([tmp_path / "run.csv"])[0].channels) == ["=a.position"]


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=40), st.booleans(), st.booleans())
def test_written_logs_come_back_exactly(tmp_path_factory, rows, bulk, european):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    values = np.array(rows)
    log = Log("", np.arange(len(rows)) / 8, {"a.position": values[:, 0], "a.kp": values[:, 1]})
    write_log(log, path)
    if european:
        path.write_text(re.sub(r"(\d)\.", r"\1,", path.read_text().replace(",", ";")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BULK", 1 if bulk else 1 << 30)
        patch.setattr(delimited, "HEAD_LINES", 4)
        patch.setattr(delimited, "BLOCK", 100)
        (back,) = read_logs([path])
    np.testing.assert_equal(back.time, log.time)
    np.testing.assert_equal(back.table(list(log.channels)), values)


def test_line_numbers_hold_in_a_long_file(read):
    rows = [f"{k / 100},0.123456789\n" + "\n" * (k % 1000 == 0) for k in range(20_000)]
    with pytest.raises(InputError, match="line 20022: time runs backwards"):
        read("time,hip.position\n" + "".join(rows) + "0,0\n")


@given(st.integers(1, 300))
def test_a_cut_file_gives_its_whole_rows_and_says_so(tmp_path_factory, lost):
    path = tmp_path_factory.getbasetemp() / "cut.csv"
    text = "time,a.position\n" + "".join(f"{k:.3e},{-k / 70:.3e}\n" for k in range(1, 40))
    path.write_text(text[:-lost])
    (log,) = read_logs([path])
    assert len(log.time) == text[: len(text) - lost + 1].count("\n") - 1
    assert log.channels["a.position"] == pytest.approx(-log.time / 70, rel=1e-3)
    assert bool(log.notes) != text[:-lost].endswith("\n")


@given(st.text('0123456789,;.\t\n\r "[]()-e:#tq', max_size=60), st.integers(0, len(CLEAN)))
def test_any_edit_gives_a_log_or_a_diagnosis(tmp_path_factory, insert, place):
    path = tmp_path_factory.getbasetemp() / "edited.csv"
    path.write_text(CLEAN[:place] + insert + CLEAN[place:])
    try:
        (log,) = read_logs([path])
    except InputError as error:
        assert "edited.csv" in str(error)
        assert error.__cause__ is None
    else:
        assert (np.diff(log.time) >= 0).all()


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=30))
def test_vectors_read_as_python_and_numpy_print_them(values):
    with np.printoptions(floatmode="unique"):
        array = np.array(values)
        for text in (str(values), str(tuple(values)), str(array), repr(array), str(list(array))):
            assert cells.vector(text) == values


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("2026-03-04T23:59:59.750Z", "2026-03-05T01:00:00.250+01:00"),
        ("2026-03-04 10:00:00,25", "2026-03-04 10:00:00,75"),
        ("01/02/2026 23:59:59.75", "02/02/2026 00:00:00.25"),
        ("1/2/2026 11:59:59.75 AM", "1/2/2026 12:00:00.25 PM"),
        ("09:59:59.75", "10:00:00.25"),
        ("00:59.7", "01:00.2"),
    ],
)
def test_dates_half_a_second_apart(before, after):
    calendar = cells.Calendar()
    assert -calendar.seconds(before) + calendar.seconds(after) == pytest.approx(0.5)


@pytest.mark.parametrize("stamp", ["{} -> ", "{} > ", "[{}] "])
@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("clock", [False, True])
def test_a_serial_monitor_s_stamps(read, motion, stamp, delimiter, clock):
    """In bursts of 40 ms, over midnight, after a greeting."""
    time, position, _ = motion
    rows = [["millis"] * clock + ["hip_pos", "hip_cmd"]]
    rows += [
        [f"{500 + t * 1e3:.0f}"] * clock + [str(q), "0.5"]
        for t, q in zip(time, position[:, 0], strict=True)
    ]
    lines = ["Ready", *map(delimiter.join, rows)]
    moments = np.datetime64("2026-01-01T23:59:59.000") + (np.arange(len(lines)) // 4 + 1) * 40
    log = read(
        "".join(
            f"{stamp.format(str(m)[11:])}{line}\r\n" for m, line in zip(moments, lines, strict=True)
        )
    )
    assert log.time - log.time[0] == pytest.approx(time, abs=2e-3)
    assert log.channels["hip.position"] == pytest.approx(position[:, 0])
