"""One motion, saved in every format, whole and cut short."""

import json
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.io import savemat

from realgap.core.errors import InputError
from realgap.logs import LogSettings, read_logs

START = 1_700_000_000


@pytest.fixture(scope="module")
def records(motion):
    return [
        {"t": t, "q": q, "q_des": u} for t, q, u in zip(*(a.tolist() for a in motion), strict=True)
    ]


JSON_SHAPES = {
    "records": lambda rows: rows,
    "under a key": lambda rows: {"robot": "arm", "mass": 2, "gains": [1.0, 2.0], "log": rows},
    "columns": lambda rows: {key: [row[key] for row in rows] for key in rows[0]},
    "pandas columns": lambda rows: {k: dict(enumerate(row[k] for row in rows)) for k in rows[0]},
    "pandas split": lambda rows: {"columns": [*rows[0]], "data": [[*r.values()] for r in rows]},
    "names beside": lambda rows: {
        "joint_names": ["knee", "hip"],
        "rows": [{"t": r["t"], "q": r["q"][::-1], "q_des": r["q_des"][::-1]} for r in rows],
    },
    "a record a joint": lambda rows: [
        {
            "stamp": {"sec": int(r["t"]), "nanosec": round(r["t"] % 1 * 1e9)},
            "joints": [
                {"name": name, "angle": r["q"][k], "target": r["q_des"][k]}
                for k, name in enumerate(("hip", "knee"))
            ],
        }
        for r in rows
    ],
    "keyed by joint": lambda rows: [
        {
            "time": str(r["t"]),
            "state": {"hip": {"position": r["q"][0]}, "knee": {"position": r["q"][1]}},
            "command": {"hip": r["q_des"][0], "knee": r["q_des"][1]},
        }
        for r in rows
    ],
    "named after the run": lambda rows: [
        {"t": r["t"], "name": "sweep", "hip_pos": r["q"][0], "knee_pos": r["q"][1]}
        | {"hip_cmd": r["q_des"][0], "knee_cmd": r["q_des"][1], "type": 1}
        for r in rows
    ],
    "two streams": lambda rows: {
        "commands": {"t": [r["t"] for r in rows], "q": [r["q_des"] for r in rows]},
        "states": [{"t": r["t"], "q": r["q"]} for r in rows],
    },
    "interleaved": lambda rows: [
        {"type": kind, "t": r["t"], "position": r[key]}
        for r in rows
        for kind, key in (("command", "q_des"), ("state", "q"))
    ],
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_json(tmp_path, arm, records, assert_motion, shape):
    (tmp_path / "run.json").write_text(json.dumps(JSON_SHAPES[shape](records)))
    assert_motion(*read_logs([tmp_path], arm))


@given(st.integers(1, 5000), st.sampled_from([".json", ".jsonl"]))
def test_cut_json(tmp_path_factory, arm, records, assert_motion, lost, suffix):
    path = tmp_path_factory.getbasetemp() / f"cut{suffix}"
    lines = "\n".join(map(json.dumps, records))
    text = (json.dumps({"log": records}) if suffix == ".json" else lines)[:-lost]
    path.write_text(text)
    (log,) = read_logs([path], arm)
    assert len(log.time) >= min(text.count("}"), 200) - 1
    assert_motion(log, len(log.time))
    assert "cut short" in log.notes[0] or text.rstrip().endswith("}")


def test_cut_columns_keep_the_part_that_is_there(tmp_path, arm, motion, records):
    (tmp_path / "run.json").write_text(json.dumps(JSON_SHAPES["columns"](records))[:-3000])
    (log,) = read_logs([tmp_path], arm)
    _, commands = log.samples("knee.command")
    assert log.channels["hip.position"] == pytest.approx(motion[1][:, 0])
    assert 100 < len(commands) < 200
    assert commands == pytest.approx(motion[2][: len(commands), 1])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "1", "hip"]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from(["t", "q", "cmd", "name", "type", ""]), inner)
        ),
    )
)
def test_any_json_gives_a_log_or_a_diagnosis(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "any.json"
    for document in (value, [{"t": k / 100, "q": value} for k in range(3)]):
        path.write_text(json.dumps(document))
        try:
            assert all(len(log.time) for log in read_logs([path]))
        except InputError as error:
            assert error.__cause__ is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "levels of nesting"),
        ('{"a":' * 50 + "1" + "}" * 50, "levels of nesting"),
        ('[{"t": 0},\n{"t": 1,}]', "line 2, column 9: trailing comma"),
        ('[{"t": 0, "q": [1, 2]}, {"t": 0.01, "q": [1]}]', "row 2.*has 1 numbers"),
    ],
    ids=["lists", "objects", "comma", "ragged"],
)
def test_bad_json(tmp_path, arm, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_logs([tmp_path / "run.json"], arm)


def test_arrays(tmp_path, arm, motion, assert_motion):
    time, position, target = motion
    names = np.array(["knee", "hip"])
    np.savez(tmp_path / "a.npz", t=time, q=position[:, ::-1], u=target[:, ::-1], joint_names=names)
    savemat(tmp_path / "b.mat", {"log": {"time": time, "theta": position.T, "ref": target.T}})
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["observations/qpos"], file["action"] = position, target
    dates = np.datetime64("2026-01-01", "ms") + np.arange(200) * 10
    table = {"when": dates, "pos": position.tolist(), "cmd": target.tolist(), "who": ["x"] * 200}
    pq.write_table(pa.table(table), tmp_path / "d.parquet")
    logs = read_logs([tmp_path], arm, LogSettings(rate=100))
    assert [log.name for log in logs] == ["a.npz", "b.mat", "c.h5", "d.parquet"]
    for log in logs:
        assert_motion(log)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:1000])
        with pytest.raises(InputError, match=f"{path.name} cannot be read.*cut short"):
            read_logs([path], arm)


def test_pickles_are_never_loaded(tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    np.savez(tmp_path / "a.npz", log=np.array([Opener()]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Opener()))
    for name in ("a.npz", "a.pkl"):
        with pytest.raises(InputError, match="can run code"):
            read_logs([tmp_path / name])
    assert not (tmp_path / "opened").exists()


def test_lerobot_with_episodes_in_one_file(tmp_path, arm, motion, assert_motion):
    time, position, target = (np.concatenate([array, array]) for array in motion)
    (tmp_path / "meta").mkdir()
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    feature = {"names": ["knee.pos", "hip.pos"]}
    info = {"features": {"action": feature, "observation.state": feature}}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    table = {
        "action": np.degrees(target[:, ::-1]).tolist(),
        "observation.state": np.degrees(position[:, ::-1]).tolist(),
        "timestamp": time,
        "episode_index": np.repeat([0, 1], 200),
    }
    pq.write_table(pa.table(table), tmp_path / "data/chunk-000/file-000.parquet")
    logs = read_logs([tmp_path], arm)
    assert [log.name for log in logs] == ["file-000_0", "file-000_1"]
    assert_motion(logs[1])


def record_bag(folder, kind, motion, compression=None):
    """Joint states stamped 3 ms before their receipt, headerless commands, and an IMU."""
    ros1 = kind.startswith("ros1")
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)

    def new(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    path = folder / ("run.bag" if ros1 else "run")
    if ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 8192
        if kind != "ros1":
            writer.set_compression(writer.CompressionFormat[kind[5:].upper()])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    connections = {}
    with writer:
        for time, position, target in zip(*motion, strict=True):
            now = START * 10**9 + round(time * 1e9)
            stamp = new("builtin_interfaces/Time", *divmod(now, 10**9))
            header = new("std_msgs/Header", *[0] * ros1, stamp, "")
            none, spread = np.zeros(0), np.zeros(9)
            messages = {
                "/arm_controller/commands": new(
                    "std_msgs/Float64MultiArray", new("std_msgs/MultiArrayLayout", [], 0), target
                ),
                "/joint_states": new(
                    "sensor_msgs/JointState",
                    header,
                    ["knee", "hip"],
                    position[::-1].copy(),
                    none,
                    none,
                ),
                "/imu/data": new(
                    "sensor_msgs/Imu",
                    header,
                    *(new("geometry_msgs/Quaternion", 0, 0, 0.6, 0.8), spread),
                    *(new("geometry_msgs/Vector3", 0.1, 0.2, 0.3), spread),
                    *(new("geometry_msgs/Vector3", 0, 0, 9.8), spread),
                ),
            }
            for topic, message in messages.items():
                name = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                data = (store.serialize_ros1 if ros1 else store.serialize_cdr)(message, name)
                writer.write(connections[topic], now + 3_000_000 * ("command" not in topic), data)
    return path


@pytest.mark.parametrize("kind", ["ros1", "ros1-lz4", "ros1-bz2", "sqlite3", "mcap"])
def test_bags_whole_and_cut(tmp_path, arm, motion, assert_motion, kind):
    path = record_bag(tmp_path, kind, motion)
    (log,) = read_logs([tmp_path], arm)
    assert log.name == path.name
    assert_motion(log)
    assert log.table(["imu.quat_w", "imu.gyro_y", "imu.accel_z"])[0].tolist() == [0.8, 0.2, 9.8]
    assert not any("cut short" in note for note in log.notes)

    (only,) = read_logs([path], arm, LogSettings(topics=("/joint_states",)))
    assert sorted(only.channels) == ["hip.position", "knee.position"]

    file = path if path.is_file() else next(path.glob("run*"))
    file.write_bytes(
        file.read_bytes()[: file.stat().st_size * 2 // 3] + bytes(64 * (kind == "ros1"))
    )
    (cut,) = read_logs([file], arm)
    assert 80 < len(cut.time) < 200
    assert_motion(cut.between(0, cut.time[-1]), len(cut.time) - 1)
    assert "cut short" in cut.notes[0]


@pytest.mark.parametrize("kind", ["sqlite3", "mcap"])
@pytest.mark.parametrize("compression", ["FILE", "MESSAGE"])
def test_rosbag2_s_own_compression(tmp_path, arm, motion, assert_motion, kind, compression):
    path = record_bag(tmp_path, kind, motion, compression)
    for named in (path, next(path.glob("run*"))):
        (log,) = read_logs([named], arm)
        assert_motion(log)
        assert not any("skipped" in note or "cut short" in note for note in log.notes)


def save_matlab_73(path, variables):
    """As MATLAB lays it out: transposed, text as 16-bit numbers, and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for key, inner in value.items():
                put(item, key, inner)
        elif isinstance(value, list):
            refs = group.file.require_group("#refs#")
            cells = [[put(refs, f"{name}{k}", inner).ref] for k, inner in enumerate(value)]
            item, kind = group.create_dataset(name, data=cells, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str | tuple):
            rows = [value] if isinstance(value, str) else value
            codes = np.uint16([[ord(c) for c in row.ljust(max(map(len, rows)))] for row in rows])
            item, kind = group.create_dataset(name, data=codes.T), "char"
        elif value is None:
            item, kind = group.create_dataset(name, data=np.uint32([[0xDD000000, 2, 1]])), "string"
            item.attrs["MATLAB_object_decode"] = 3
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value.T)), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def test_matlab_73_and_hdf5_keep_their_names(tmp_path, arm, motion, assert_motion):
    time, position, target = motion
    arrays = {"t": time, "q": position[:, ::-1], "q_des": target[:, ::-1], "robot": "arm"}
    header = ["time", "knee_pos", "hip_pos", "knee_cmd", "hip_cmd"]
    files = {
        "cell": arrays | {"joint_names": ["knee", "hip"]},
        "padded": {"log": arrays | {"names": ("knee", "hip")}},
        "matrix": {"data": np.c_[time, arrays["q"], arrays["q_des"]], "labels": header},
    }
    for name, variables in files.items():
        assert_motion(*read_logs([save_matlab_73(tmp_path / f"{name}.mat", variables)], arm))
    with pytest.raises(InputError, match=r"joint_names.*cellstr"):
        read_logs([save_matlab_73(tmp_path / "string.mat", arrays | {"joint_names": None})], arm)
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file.update(arrays)
        file["q"].attrs["joint_names"] = ["knee", "hip"]
    assert_motion(*read_logs([tmp_path / "run.h5"], arm))


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_cut_mcap_of_json(tmp_path, arm, records, assert_motion, compression):
    path = tmp_path / "run.mcap"
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=2000, compression=compression)
        writer.start()
        channel = writer.register_channel("arm", "json", 0)
        for record in records:
            now = round(record["t"] * 1e9)
            writer.add_message(channel, now, json.dumps(record).encode(), now)
        writer.finish()
    assert_motion(*read_logs([path], arm))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (cut,) = read_logs([path], arm)
    assert 60 < len(cut.time) < 200
    assert_motion(cut, len(cut.time))
    assert "cut short" in cut.notes[0]
