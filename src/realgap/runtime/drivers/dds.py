"""DDS by Eclipse Cyclone: the network, message types from their definitions, and topics."""

import ipaddress
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_size_t
from functools import cache
from typing import Any
from xml.sax.saxutils import quoteattr

from realgap.core.errors import InputError
from realgap.runtime.drivers.ports import library

DEPTH = 8  # messages that are kept until they are taken
MATCHING = 2.0  # s for a new participant to find the robot


def cyclone(module: str) -> Any:
    return library(f"cyclonedds.{module}", "cyclonedds", "ros2")


def fields(definition: str) -> list[tuple[str, str, str | None]]:
    """The name, the type and any length of each in "float32[3] rpy, string[] name, ..."."""
    found = (
        re.fullmatch(r"([\w/]+)(?:\[(\d*)\])? (\w+)", f.strip()) for f in definition.split(",")
    )
    return [(field[3], field[1], field[2]) for field in found if field]


def message_types(definitions: Mapping[str, str]) -> dict[str, Any]:
    """Cyclone's classes, by "package/Name". A definition may use those before it."""
    idl, numbers = cyclone("idl"), cyclone("idl.types")
    # Cyclone 0.10, which Unitree's robots run, has one kind of unsigned byte. Later ones have two.
    types = {"octet": getattr(numbers, "byte", numbers.uint8), "string": str, "bool": bool}
    for name, definition in definitions.items():
        members = {}
        for member, kind, length in fields(definition):
            own = types.get(kind) or getattr(numbers, kind)
            if length == "":
                own = numbers.sequence[own]
            members[member] = numbers.array[own, int(length)] if length else own
        package, short = name.split("/")
        types[name] = idl.make_idl_struct(short, f"{package}.msg.dds_.{short}_", members)
        cyclone("idl.annotations").final(types[name])
    return types


class Participant:
    """One party on the network. It never hears itself."""

    def __init__(self, interface: str, number: int) -> None:
        """With no `interface`, Cyclone chooses one, or takes its settings from CYCLONEDDS_URI."""
        try:
            self.domain = interface and _domain(interface, number)
            self.own = cyclone("domain").DomainParticipant(number)
        except cyclone("core").DDSException:
            raise InputError(
                f"DDS cannot use the network interface {interface or '(any)'} for domain {number}. "
                "Name the one that leads to the robot, as `ip address` lists it."
            ) from None
        self.topics: dict[tuple[str, Any], Any] = {}

    def reader(self, name: str, kind: Any, depth: int = DEPTH) -> Any:
        """Best effort and volatile, which suits any writer, and takes nothing from before now."""
        qos = _qos(cyclone("core").Policy.Reliability.BestEffort, depth)
        return cyclone("sub").DataReader(self.own, self._topic(name, kind), qos)

    def writer(self, name: str, kind: Any) -> Any:
        """Reliable, which suits any volatile reader. It keeps one message, so it never blocks."""
        qos = _qos(cyclone("core").Policy.Reliability.Reliable(0), 1)
        return cyclone("pub").DataWriter(self.own, self._topic(name, kind), qos)

    def _topic(self, name: str, kind: Any) -> Any:
        if (name, kind) not in self.topics:
            self.topics[name, kind] = cyclone("topic").Topic(self.own, name, kind)
        return self.topics[name, kind]


def taken(reader: Any) -> Iterator[tuple[Any, int]]:
    """Each message that has come, with a number for its writer. A broken one counts as lost."""
    for _ in range(DEPTH):
        try:
            samples = reader.take()
        except cyclone("core").DDSException:
            raise
        except Exception:
            continue
        if not samples:
            return
        if samples[0].sample_info.valid_data:
            yield samples[0], samples[0].sample_info.publication_handle


def listeners(writer: Any) -> int:
    """From the C library, since the Python of Cyclone 0.10 has no call for it."""
    return max(writer._dll_handle.dds_get_matched_subscriptions(writer._ref, None, c_size_t(0)), 0)


class Publisher:
    """A `Port`, whose packets are (topic, serialised message).

    `kinds` gives each topic's type, by its name among the `definitions`.
    """

    exclusive = False

    def __init__(
        self, interface: str, number: int, definitions: Mapping[str, str], kinds: Mapping[str, str]
    ) -> None:
        self.plan = interface, number, definitions, kinds

    def __reduce__(self) -> tuple:
        return Publisher, self.plan

    def connect(self) -> None:
        interface, number, definitions, kinds = self.plan
        self.participant, types = Participant(interface, number), message_types(definitions)
        self.types = {name: verbatim(types[kind]) for name, kind in kinds.items()}
        self.writers = {name: self.participant.writer(name, self.types[name]) for name in kinds}

    def attach(self) -> None:
        self.connect()
        end = time.monotonic() + MATCHING
        while not all(map(listeners, self.writers.values())) and time.monotonic() < end:
            time.sleep(0.01)

    def send(self, packets: Sequence[tuple[str, bytes]]) -> None:
        for name, content in packets:
            self.writers[name].write(self.types[name].deserialize(content))

    def close(self) -> None:
        """The writers stay, so that the robot need not find them again for the next run."""


def verbatim(kind: Any) -> Any:
    """Make this type's messages hold just their `content`, as it is on the wire."""

    def deserialize(content: bytes, **_: Any) -> Any:
        message = object.__new__(kind)
        message.content = content
        return message

    kind.deserialize = staticmethod(deserialize)
    kind.serialize = lambda message, **_: message.content
    return kind


def network(address: str, domain_number: str = "0") -> tuple[str, int]:
    """The interface and the domain of "INTERFACE[:DOMAIN]"."""
    interface, _, number = address.partition(":")
    if not (number := number or domain_number).isdecimal() or int(number) > 232:
        raise InputError(f"{number!r} is no DDS domain. Give 0 to 232, as in eth0:0.")
    return interface, int(number)


def _qos(reliability: Any, depth: int) -> Any:
    core = cyclone("core")
    history = core.Policy.History.KeepLast(depth)
    return core.Qos(reliability, history, core.Policy.IgnoreLocal.Participant)


@cache
def _domain(interface: str, number: int) -> Any:
    """A process can set up each domain only once."""
    try:
        kind, local = "address", ipaddress.ip_address(interface).is_loopback
    except ValueError:
        kind, local = "name", interface in ("lo", "lo0")
    own = f"<Interfaces><NetworkInterface {kind}={quoteattr(interface)}/></Interfaces>"
    # On loopback, Cyclone 0.10 seeks its peers at numbered ports, and later ones by multicast.
    ports = '<ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers>'
    settings = f"<General>{own}</General><Discovery>{ports * local}</Discovery>"
    return cyclone("domain").Domain(number, f"<CycloneDDS><Domain>{settings}</Domain></CycloneDDS>")
