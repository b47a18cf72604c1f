"""ROS 1 bags, ROS 2 bags and MCAP, with no ROS installed.

Each container is read from the front, and never by its index, which a killed recorder does
not write.
"""

import bz2
import glob
import io
import re
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import lz4.frame
import zstandard
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader
from pydantic_core import from_json
from rosbags.serde import SerdeError
from rosbags.typesys import (
    Stores,
    TypesysError,
    get_types_from_idl,
    get_types_from_msg,
    get_typestore,
)

from realgap.core.errors import InputError
from realgap.core.log import LostCommand
from realgap.logs.formats import open_text, suffix
from realgap.logs.formats.ros import Trajectory, synchronise, trajectories_in
from realgap.logs.formats.rows import Rows
from realgap.logs.names import SENT_ROLES, role_of
from realgap.logs.settings import LogSettings
from realgap.logs.table import MAX_VALUES, Table, too_large

MAX_RECORD = 1 << 30  # bytes
MAX_MESSAGE = 1 << 20  # bytes of a compressed one, unpacked
_IRRELEVANT = re.compile(
    r"Image|PointCloud|LaserScan|CameraInfo|TFMessage|tfMessage|Marker|OccupancyGrid|/Path$|/Log$"
    r"|/Clock$|/String$|^diagnostic_msgs|^rcl_interfaces|^rosbag2_interfaces|^dynamic_reconfigure"
)
# What the containers' and the compressors' libraries raise where a file stops making sense.
_DAMAGE: tuple[type[Exception], ...] = (
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
    struct.error,
)
_DAMAGE += (McapError, SerdeError, sqlite3.DatabaseError, zstandard.ZstdError)
_UNDECODABLE = _DAMAGE
_UNDECODABLE += (AssertionError, AttributeError, IndexError, TypeError)


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    kind: str  # the message type
    encoding: str  # "ros1", "cdr" or "json"; others are reported and skipped
    definition: str  # "" where the file has none


Messages = Iterator[tuple[Topic, float, bytes]]  # with the time of receipt, in s


def read_bag(path: Path, settings: LogSettings, *later_parts: Path) -> list[Table]:
    """A table a topic. `later_parts` are the further files of a split ROS 2 bag."""
    wanted = {name.strip("/") for name in settings.topics}
    readers: dict[str, _TopicReader] = {}
    notes: list[str] = []
    for part in (path, *later_parts):
        source = {".bag": _ros1, ".db3": _sqlite, ".mcap": _mcap}[suffix(part)]
        count = 0
        try:
            with _unpacked(part) as file:
                for topic, received, data in _confirmed(source(file)):
                    name, count = topic.name.strip("/"), count + 1
                    if name not in readers:
                        readers[name] = _TopicReader(Rows(path, name), settings)
                    if name in wanted if wanted else not _IRRELEVANT.search(topic.kind):
                        readers[name].add(topic, received, data)
        except _DAMAGE as error:
            cause = f" ({error})" if str(error) else ""
            notes.append(f"{part.name} is cut short or damaged{cause}: read {count:,} messages.")
    planned: dict[Table, list[Trajectory]] = {}
    tables, lost = [], []
    for name, reader in readers.items():
        skipped = reader.failures > reader.rows.count / 10
        if reader.failures:
            what = f"/{name} was" if skipped else f"{reader.failures:,} messages of /{name} were"
            notes.append(f"{what} skipped: {reader.problem}.")
            if skipped and role_of(name) in SENT_ROLES:
                fix = "Correct that, or list the other topics as `topics` under [logs]."
                lost.append(LostCommand("", f"{notes.pop()} It looks like a command.", fix))
        if reader.rows.count and not skipped:
            tables.append(table := reader.rows.finish())
            planned |= {table: reader.trajectories} if reader.trajectories else {}
    if not tables:
        listed = ", ".join(f"/{name}" for name in sorted(readers)) or "none"
        raise InputError(
            " ".join([f"{path}: no topic could be read; it has {listed}.", *notes])
            + " Check topics under [logs] in realgap.toml, or record it again."
        )
    synchronise(tables, planned, settings)
    notes += [f"There is no topic /{name}." for name in sorted(wanted - readers.keys())]
    tables[0].notes += notes
    tables[0].lost_commands += lost
    return tables


class _TopicReader:
    """Decodes one topic's messages into rows, and counts those that fail."""

    def __init__(self, rows: Rows, settings: LogSettings) -> None:
        self.rows, self.settings = rows, settings
        self.trajectories: list[Trajectory] = []
        self.failures, self.problem = 0, ""
        self._decoders: dict[Topic, Callable[[bytes], Any] | str] = {}

    def add(self, topic: Topic, received: float, data: bytes) -> None:
        if topic not in self._decoders:
            self._decoders[topic] = _decoder(topic, self.rows.table.path, self.settings)
        if isinstance(decode := self._decoders[topic], str):
            self.failures, self.problem = self.failures + 1, decode
            return
        try:
            if topic.encoding != "ros1" and data.startswith(zstandard.FRAME_HEADER):
                data = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_MESSAGE)
            message = decode(data)
            planned = trajectories_in(message, received)
            fields = message if isinstance(message, dict) else vars(message)
        except _UNDECODABLE as error:
            self.failures, self.problem = self.failures + 1, f"it cannot be decoded ({error})"
            return
        self.trajectories += planned or []
        self.rows.add((fields if planned is None else {}) | {"__msgtype__": None, "time": received})


def _confirmed(messages: Messages) -> Messages:
    """All but a message just before damage, which a power cut may have padded with zeros."""
    last: list[tuple[Topic, float, bytes]] = []
    for message in messages:
        yield from last
        last = [message]
    yield from last


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """rosbag2 can compress each file whole, and SQLite must seek in it."""
    if path.suffix.lower() != ".zstd":
        yield path
        return
    with TemporaryDirectory() as folder, path.open("rb") as packed:
        with (plain := Path(folder, path.stem)).open("wb") as file:
            for block in zstandard.ZstdDecompressor().read_to_iter(packed):
                if file.write(block) and file.tell() > 8 * MAX_VALUES:
                    raise too_large(path, f"{8 * MAX_VALUES:,} bytes unpacked")
        yield plain


def _decoder(topic: Topic, bag: Path, settings: LogSettings) -> Callable[[bytes], Any] | str:
    """The function that decodes the topic's messages, or why there is none."""
    if topic.encoding == "json":
        return from_json
    if topic.encoding not in ("ros1", "cdr"):
        return f"its encoding, {topic.encoding}, is not read"
    kind = topic.kind if "/msg/" in topic.kind else topic.kind.replace("/", "/msg/")
    store = get_typestore(Stores.EMPTY if topic.definition else Stores.LATEST)
    try:
        if "\nIDL: " in topic.definition:
            for part in re.split(r"=+\nIDL: .*\n", topic.definition)[1:]:
                store.register(get_types_from_idl(part))
        elif topic.definition:
            store.register(get_types_from_msg(topic.definition, kind))
        needed = [kind]
        for name in needed:
            if name not in store.fielddefs:
                if not (file := _message_file(name, bag, settings)):
                    return (
                        f"the bag does not define {name}. Name the folder of its .msg file as "
                        "`messages` under [logs] in realgap.toml"
                    )
                with open_text(file, settings) as text:
                    store.register(get_types_from_msg(text.read(), name))
            used = re.findall(r"\w+/msg/\w+", str(store.fielddefs[name][1]))
            needed += [other for other in dict.fromkeys(used) if other not in needed]
        store.get_msgdef(kind)
    except (TypesysError, KeyError, RecursionError, UnicodeError) as error:
        return f"the definition of {kind} cannot be used ({str(error)[:200]})"
    decode = store.deserialize_ros1 if topic.encoding == "ros1" else store.deserialize_cdr
    return lambda data: decode(data, kind)


def _message_file(kind: str, bag: Path, settings: LogSettings) -> Path | None:
    """In the folders of the setting, or else in or beside the bag's. Its own package's is best."""
    package, name = kind.partition("/")[0], f"{kind.rpartition('/')[2]}.msg"
    files: list[Path] = []
    for folder in map(Path, settings.messages):
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder. Correct `messages` under [logs].")
        files += sorted(folder.rglob(glob.escape(name)))
    for folder in bag.absolute().parents[:2]:
        files += filter(
            Path.is_file, (folder / sub / name for sub in ("", "msg", f"{package}/msg"))
        )
    return min(files, key=lambda file: package not in file.parts, default=None)


def _mcap(path: Path) -> Messages:
    schemas: dict[int, tuple[str, str]] = {}
    topics: dict[int, Topic] = {}
    with path.open("rb") as file:
        for record in _mcap_records(file):
            if isinstance(record, records.Schema):
                schemas[record.id] = (record.name, record.data.decode(errors="replace"))
            elif isinstance(record, records.Channel) and record.id not in topics:
                kind, definition = schemas.get(record.schema_id, ("", ""))
                topics[record.id] = Topic(record.topic, kind, record.message_encoding, definition)
            elif isinstance(record, records.Message):
                yield topics[record.channel_id], record.log_time / 10**9, record.data


class _Exact:
    """`mcap` takes a short read for a whole one, and would pass on half a message."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def read(self, length: int) -> bytes:
        if len(data := self.file.read(length)) < length:
            raise EOFError
        return data


def _mcap_stream(file: IO[bytes], inner: bool) -> Iterator[records.McapRecord]:
    exact: Any = _Exact(file)
    return StreamReader(exact, inner, validate_crcs=not inner, record_size_limit=MAX_RECORD).records


def _mcap_records(file: IO[bytes]) -> Iterator[records.McapRecord]:
    """`mcap` gives only whole chunks, and a short recording is all in one."""
    end = 0
    try:
        for record in _mcap_stream(file, inner=False):
            end = file.tell()
            yield record
    except EOFError:
        file.seek(end)
        if file.read(9)[:1] == b"\x06":  # a chunk: two times, a size, a checksum, then these
            file.seek(28, io.SEEK_CUR)
            compression, _, data = _block(file), file.read(8), file.read(MAX_RECORD)
            if compression == b"zstd":
                data = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_RECORD)
            elif compression == b"lz4":
                data = lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_RECORD)
            yield from _mcap_stream(io.BytesIO(data), inner=True)
        raise


def _sqlite(path: Path) -> Messages:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        query = database.execute
        query("PRAGMA writable_schema = ON")  # tolerates fewer pages than the header promises
        definitions = {}
        if query("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone():
            definitions = dict(
                query("SELECT topic_type, encoded_message_definition FROM message_definitions")
            )
        topics = {
            key: Topic(name, kind, encoding, definitions.get(kind, ""))
            for key, name, kind, encoding in query(
                "SELECT id, name, type, serialization_format FROM topics"
            )
        }
        for key, received, data in query("SELECT topic_id, timestamp, data FROM messages"):
            if key not in topics:
                raise EOFError
            yield topics[key], received / 10**9, data
        if path.stat().st_size % query("PRAGMA page_size").fetchone()[0]:
            raise EOFError


def _ros1(path: Path) -> Messages:
    """Follows wiki.ros.org/Bags/Format/2.0; `rosbags` refuses a bag that has no index."""
    with path.open("rb") as file:
        if file.readline(20) != b"#ROSBAG V2.0\n":
            raise InputError(f"{path} is not a ROS 1 bag of format 2.0. Check the file.")
        index = int.from_bytes(_fields(_block(file))["index_pos"], "little")
        _block(file)
        yield from _ros1_records(file, {})
        if not 0 < index <= file.tell():
            raise EOFError


def _ros1_records(file: IO[bytes], topics: dict[bytes, Topic]) -> Messages:
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header = _fields(_block(file))
        if header["op"] == b"\x05":  # a chunk; its length is still 0 while it is being written
            length = int.from_bytes(file.read(4), "little")
            if header["compression"] != b"none":
                unpacker = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}
                packed = file.read(min(length, MAX_RECORD) or MAX_RECORD)
                chunk = unpacker[header["compression"]]().decompress(packed, MAX_RECORD)
                yield from _ros1_records(io.BytesIO(chunk), topics)
            continue
        data = _block(file)
        if header["op"] == b"\x07" and header["conn"] not in topics:
            about = {key: value.decode(errors="replace") for key, value in _fields(data).items()}
            topics[header["conn"]] = Topic(
                header["topic"].decode(), about["type"], "ros1", about["message_definition"]
            )
        elif header["op"] == b"\x02":
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield topics[header["conn"]], seconds + nanoseconds / 1e9, data


def _block(file: IO[bytes]) -> bytes:
    (length,) = struct.unpack("<I", file.read(4).rjust(4, b"\xff"))
    if length > MAX_RECORD or len(data := file.read(length)) < length:
        raise EOFError
    return data


def _fields(header: bytes) -> dict[str, bytes]:
    file, fields = io.BytesIO(header), {}
    while file.tell() < len(header):
        name, _, value = _block(file).partition(b"=")
        fields[name.decode(errors="replace")] = value
    if not fields:  # the zeros that a power cut leaves
        raise EOFError
    return fields
