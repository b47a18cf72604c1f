"""ROS 1 bags, ROS 2 bags and MCAP, with no ROS installed.

Each container is read from the front, and never by its index, which a killed recorder does
not write.
"""

import bz2
import io
import re
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import lz4.frame
import numpy as np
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
from realgap.logs.formats import suffix
from realgap.logs.formats.rows import Rows
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table

MAX_RECORD = 1 << 30  # bytes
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
    decoders: dict[Topic, Callable[[bytes], Any] | None] = {}
    topics: dict[str, Rows] = {}
    notes: list[str] = []
    for part in (path, *later_parts):
        source = {".bag": _ros1, ".db3": _sqlite, ".mcap": _mcap}[suffix(part)]
        count = 0
        try:
            for topic, received, data in _confirmed(source(part)):
                name, count = topic.name.strip("/"), count + 1
                if topic not in decoders:
                    read = name in wanted if wanted else not _IRRELEVANT.search(topic.kind)
                    decoders[topic] = _decoder(topic, notes) if read else None
                if decode := decoders[topic]:
                    if name not in topics:
                        topics[name] = Rows(path, name)
                    topics[name].add({**decode(data), "time": received})
        except _DAMAGE as error:
            cause = f" ({error})" if str(error) else ""
            notes.append(f"{part.name} is cut short or damaged{cause}: read {count:,} messages.")
    tables = [_on_one_clock(rows.finish()) for rows in topics.values()]
    if not tables:
        listed = ", ".join(sorted({topic.name for topic in decoders})) or "none"
        raise InputError(
            " ".join([f"{path}: no topic could be read; it has {listed}.", *notes])
            + " Check topics under [logs] in realgap.toml, or record it again."
        )
    notes += [f"There is no topic /{name}." for name in sorted(wanted - topics.keys())]
    tables[0].notes += notes
    return tables


def _confirmed(messages: Messages) -> Messages:
    """All but a message just before damage, which a power cut may have padded with zeros."""
    last: list[tuple[Topic, float, bytes]] = []
    for message in messages:
        yield from last
        last = [message]
    yield from last


def _on_one_clock(table: Table) -> Table:
    """Stamps say when a reading was taken, but only receipt is shared with unstamped topics."""
    time = table.columns["time"]
    stamps = table.columns.pop("header.stamp", np.zeros(len(time)))
    if (stamps > 0).all() and len(np.unique(stamps)) > len(stamps) / 2:
        offset = float(np.median(time - stamps))
        time = stamps + offset if abs(offset) > 1 else stamps
        if abs(offset) > 1:
            table.notes.append(f"The stamps of /{table.label} were moved to the bag's clock.")
    order = np.argsort(time, kind="stable")
    table.columns = {name: v[order] for name, v in (table.columns | {"time": time}).items()}
    table.clocks = {"time"}
    return table


def _decoder(topic: Topic, notes: list[str]) -> Callable[[bytes], Any] | None:
    if topic.encoding == "json":
        return from_json
    if topic.encoding not in ("ros1", "cdr"):
        notes.append(f"{topic.name} was skipped: its encoding, {topic.encoding}, is not read.")
        return None
    kind = topic.kind if "/msg/" in topic.kind else topic.kind.replace("/", "/msg/")
    store = get_typestore(Stores.EMPTY if topic.definition else Stores.LATEST)
    try:
        if "\nIDL: " in topic.definition:
            for part in re.split(r"=+\nIDL: .*\n", topic.definition)[1:]:
                store.register(get_types_from_idl(part))
        elif topic.definition:
            store.register(get_types_from_msg(topic.definition, kind))
        store.get_msgdef(kind)
    except (TypesysError, KeyError):
        notes.append(f"{topic.name} was skipped: the bag does not define its type, {kind}.")
        return None
    decode = store.deserialize_ros1 if topic.encoding == "ros1" else store.deserialize_cdr
    return lambda data: vars(decode(data, kind)) | {"__msgtype__": None}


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
