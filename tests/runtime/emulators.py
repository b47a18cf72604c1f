"""Servo buses on a pseudo-terminal, written from the makers' manuals and not their SDKs."""

import os
import select
import struct
import threading
import time
import tty


class Bus:
    """`tables` holds each servo's memory, and `writes` every (id, address, value) that it took.

    With a `baud`, every byte takes its time on the wire, and every answer its return delay.
    """

    def __init__(self, ids, baud=None):
        self.baud = baud
        self._tables = {id: self.fresh() for id in ids}
        self._writes, self.silent, self.garbled = [], set(), set()
        self.lock, self.busy = threading.RLock(), False
        self.own, self.theirs = os.openpty()
        tty.setraw(self.theirs)
        self.device, self.pending, self.running = os.ttyname(self.theirs), b"", True
        self.thread = threading.Thread(target=self._listen, daemon=True)
        self.thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.running = False
        self.thread.join()
        os.close(self.own)
        os.close(self.theirs)

    @property
    def tables(self):
        self._catch_up()
        return self._tables

    @property
    def writes(self):
        self._catch_up()
        return self._writes

    def get(self, id, address, form):
        return struct.unpack_from("<" + form, self.tables[id], address)[0]

    def set(self, id, address, form, value):
        struct.pack_into("<" + form, self.tables[id], address, value)

    def _listen(self):
        while self.running:
            if select.select([self.own], [], [], 0.02)[0]:
                self._catch_up()

    def _catch_up(self):
        """A write gets no answer, so its sender may look at the servos before they have read it."""
        with self.lock:
            if self.busy or not self.running:
                return
            self.busy = True
            while select.select([self.own], [], [], 0)[0]:
                self.pending += (more := os.read(self.own, 4096))
                self._carry(more)
                while packet := self.take():
                    self._obey(*packet)
            self.busy = False

    def _obey(self, id, instruction, body):
        width = struct.calcsize(self.SPAN)
        (address, size), rest = struct.unpack(self.SPAN, body[:width]), body[width:]
        assert instruction in (0x02, 0x82, 0x83) and (id == 0xFE) == (instruction != 0x02)
        if instruction == 0x83:
            for k in range(0, len(rest), size + 1):
                if rest[k] in self.tables.keys() - self.silent:
                    self.write(rest[k], address, rest[k + 1 : k + 1 + size])
            return
        if instruction == 0x82:
            self.advance()
        for asked in rest if instruction == 0x82 else [id]:
            if asked in self.tables.keys() - self.silent:
                answer = bytearray(self.status(asked, self.tables[asked][address:][:size]))
                answer[-3] ^= asked in self.garbled
                self._carry(answer, 2e-6 * self.tables[asked][self.RETURN_DELAY])
                os.write(self.own, answer)

    def _carry(self, data, delay=0):
        if self.baud:
            time.sleep(delay + 10 * len(data) / self.baud)

    def advance(self):
        """A period passes before each reading of all servos."""

    def store(self, id, address, data):
        self.tables[id][address : address + len(data)] = data
        self.writes.append((id, address, int.from_bytes(data, "little", signed=True)))


class Feetech(Bus):
    """STS3215s. Each gets to its goal at once, unless it is among the `blocked`."""

    SPAN, RETURN_DELAY, PERIOD = "<BB", 7, 0.02

    def __init__(self, ids, baud=None):
        self.blocked, self.overloaded = set(), dict.fromkeys(ids, 0.0)  # for so many s
        super().__init__(ids, baud)

    def fresh(self):
        table = bytearray(87)
        struct.pack_into("<HH", table, 9, 0, 4095)
        struct.pack_into("<HB", table, 16, 1000, 0b1100)
        table[7], table[21:24] = 250, (32, 32, 0)
        struct.pack_into("<H4xBBB", table, 28, 500, 20, 200, 80)
        table[30], table[38] = 1, 200
        struct.pack_into("<H", table, 48, 1000)
        struct.pack_into("<HHHBB", table, 56, 2048, 0, 0, 121, 35)
        return table

    def take(self):
        if len(self.pending) < 4 or len(self.pending) < 4 + self.pending[3]:
            return None
        packet, self.pending = (
            self.pending[: 4 + self.pending[3]],
            self.pending[4 + self.pending[3] :],
        )
        assert packet[:2] == b"\xff\xff" and sum(packet[2:]) % 256 == 255
        return packet[2], packet[4], packet[5:-1]

    def status(self, id, data):
        body = bytes([id, len(data) + 2, self.tables[id][65]]) + data
        return b"\xff\xff" + body + bytes([255 - sum(body) % 256])

    def write(self, id, address, data):
        self.store(id, address, data)
        if self.tables[id][40] == 1 and id not in self.blocked:
            self.set(id, 56, "H", self.get(id, 42, "H"))

    def calibrate(self, id, low, high, offset=0, gripper=False):
        """As LeRobot leaves a servo. The servo subtracts the offset from what it reports."""
        self.tables[id][9:13] = struct.pack("<HH", low, high)
        self.set(id, 31, "H", abs(offset) | 0x800 * (offset < 0))
        if gripper:
            self.set(id, 16, "H", 500), self.set(id, 28, "H", 250), self.set(id, 36, "B", 25)

    def turn_to(self, id, actual):
        word = self.get(id, 31, "H")
        self.set(id, 56, "H", (actual + (word & 0x7FF) * (1 if word & 0x800 else -1)) % 4096)

    def load(self, id):
        """In 0.1% of full output, signed. The stiffness for a unit of P is made up."""
        table, error = self.tables[id], self.get(id, 42, "H") - self.get(id, 56, "H")
        most = 10 * table[34] if table[65] & 0x20 else self.get(id, 48, "H")
        return table[40] * max(-most, min(error * table[21] / 2, most))

    def advance(self):
        for id in self.blocked:
            table, load = self.tables[id], abs(round(self.load(id)))
            self.set(id, 60, "H", load)
            self.overloaded[id] = (self.overloaded[id] + self.PERIOD) * (load > 10 * table[36])
            table[65] |= 0x20 * (self.overloaded[id] > 0.01 * table[35])


def crc16(data):
    """Polynomial 0x8005, from zero, bit by bit."""
    crc = 0
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ 0x8005 * (crc >> 15)) & 0xFFFF
    return crc


class Dynamixel(Bus):
    """XM430-W350s."""

    SPAN, HEADER, RETURN_DELAY = "<HH", b"\xff\xff\xfd", 9

    def fresh(self):
        table = bytearray(148)
        struct.pack_into("<H4xB4xB", table, 0, 1020, 45, 3)
        struct.pack_into("<HH4xIII", table, 36, 885, 1193, 200, 4095, 0)
        table[9], table[80:86] = 250, struct.pack("<3H", 0, 0, 800)
        struct.pack_into("<i8xHB", table, 132, 2048, 121, 35)
        return table

    def take(self):
        end = 7 + int.from_bytes(self.pending[5:7], "little")
        if len(self.pending) < end:
            return None
        packet, self.pending = self.pending[:end], self.pending[end:]
        assert packet[:4] == self.HEADER + b"\0"
        assert crc16(packet[:-2]) == int.from_bytes(packet[-2:], "little")
        return packet[4], packet[7], packet[8:-2].replace(self.HEADER + b"\xfd", self.HEADER)

    def status(self, id, data):
        body = bytes([0x55, 0x80 * bool(self.tables[id][70])]) + data
        body = body.replace(self.HEADER, self.HEADER + b"\xfd")
        packet = self.HEADER + struct.pack("<xBH", id, len(body) + 2) + body
        return packet + struct.pack("<H", crc16(packet))

    def write(self, id, address, data):
        table, value = self.tables[id], int.from_bytes(data, "little", signed=True)
        current, speed = self.get(id, 38, "H"), self.get(id, 44, "I")
        limits = {102: (-current, current), 104: (-speed, speed), 98: (0, 127)}
        if table[11] == 3:
            limits[116] = (self.get(id, 52, "I"), self.get(id, 48, "I"))
        low, high = limits.get(address, (value, value))
        locked = (address < 64 and table[64]) or (100 <= address <= 116 and table[98] == 255)
        if locked or not low <= value <= high or (address == 64 and value and table[70]):
            return
        self.store(id, address, data)
        if address == 11:  # A change of mode puts the goals of PWM and current at their limits.
            table[100:104] = table[36:40]
            table[80:86] = struct.pack("<3H", 0, 0, 800)  # It also resets the gains.
        if table[64] and address in (64, 102, 104, 116):  # It gets to its goal at once.
            goal, present, size = {0: (102, 126, 2), 1: (104, 128, 4)}.get(table[11], (116, 132, 4))
            table[present : present + size] = table[goal : goal + size]

    def hear_nothing(self, seconds):
        for id, table in self.tables.items():
            if table[64] and 0 < table[98] * 0.02 < seconds:
                table[98] = 255
                self.set(id, 128, "i", 0)
