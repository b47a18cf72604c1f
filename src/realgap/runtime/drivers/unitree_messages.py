"""Unitree's robots and low-level messages, as `unitree_sdk2` defines them."""

import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from realgap.runtime.drivers.dds import fields

STATE, COMMAND = "rt/lowstate", "rt/lowcmd"
REQUEST, RESPONSE = "rt/api/motion_switcher/request", "rt/api/motion_switcher/response"
CHECK_MODE, RELEASE_MODE = 1001, 1003

_HEAD = "octet[2] head, octet level_flag, octet frame_reserve, uint32[2] sn, uint32[2] version"
_IMU = "float32[4] quaternion, float32[3] gyroscope, float32[3] accelerometer, float32[3] rpy"
_SENT = "octet mode, float32 q, float32 dq, float32 tau, float32 kp, float32 kd"
_READ = "octet mode, float32 q, float32 dq, float32 ddq, float32 tau_est"
DEFINITIONS = {
    "unitree_go/MotorCmd": f"{_SENT}, uint32[3] reserve",
    "unitree_go/BmsCmd": "octet off, octet[3] reserve",
    "unitree_go/LowCmd": f"""{_HEAD}, uint16 bandwidth, unitree_go/MotorCmd[20] motor_cmd,
        unitree_go/BmsCmd bms_cmd, octet[40] wireless_remote, octet[12] led, octet[2] fan,
        octet gpio, uint32 reserve, uint32 crc""",
    "unitree_go/IMUState": f"{_IMU}, octet temperature",
    "unitree_go/MotorState": f"""{_READ}, float32 q_raw, float32 dq_raw, float32 ddq_raw,
        octet temperature, uint32 lost, uint32[2] reserve""",
    "unitree_go/BmsState": """octet version_high, octet version_low, octet status, octet soc,
        int32 current, uint16 cycle, octet[2] bq_ntc, octet[2] mcu_ntc, uint16[15] cell_vol""",
    "unitree_go/LowState": f"""{_HEAD}, uint16 bandwidth, unitree_go/IMUState imu_state,
        unitree_go/MotorState[20] motor_state, unitree_go/BmsState bms_state, int16[4] foot_force,
        int16[4] foot_force_est, uint32 tick, octet[40] wireless_remote, octet bit_flag,
        float32 adc_reel, octet temperature_ntc1, octet temperature_ntc2, float32 power_v,
        float32 power_a, uint16[4] fan_frequency, uint32 reserve, uint32 crc""",
    "unitree_hg/MotorCmd": f"{_SENT}, uint32 reserve",
    "unitree_hg/LowCmd": """octet mode_pr, octet mode_machine, unitree_hg/MotorCmd[35] motor_cmd,
        uint32[4] reserve, uint32 crc""",
    "unitree_hg/IMUState": f"{_IMU}, int16 temperature",
    "unitree_hg/MotorState": f"""{_READ}, int16[2] temperature, float32 vol, uint32[2] sensor,
        uint32 motorstate, uint32[4] reserve""",
    "unitree_hg/LowState": """uint32[2] version, octet mode_pr, octet mode_machine, uint32 tick,
        unitree_hg/IMUState imu_state, unitree_hg/MotorState[35] motor_state,
        octet[40] wireless_remote, uint32[4] reserve, uint32 crc""",
    "unitree_api/RequestIdentity": "int64 id, int64 api_id",
    "unitree_api/RequestLease": "int64 id",
    "unitree_api/RequestPolicy": "int32 priority, bool noreply",
    "unitree_api/RequestHeader": """unitree_api/RequestIdentity identity,
        unitree_api/RequestLease lease, unitree_api/RequestPolicy policy""",
    "unitree_api/Request": "unitree_api/RequestHeader header, string parameter, octet[] binary",
    "unitree_api/ResponseStatus": "int32 code",
    "unitree_api/ResponseHeader": """unitree_api/RequestIdentity identity,
        unitree_api/ResponseStatus status""",
    "unitree_api/Response": "unitree_api/ResponseHeader header, string data, octet[] binary",
}


@dataclass(frozen=True)
class Model:
    family: str  # the package of its messages
    motors: tuple[str, ...]  # the joint at each number
    modes: tuple[int, ...]  # with which each takes commands


def _sides(sides: str, parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for side in sides.split() for part in parts.split())


_ARM = "shoulder_pitch shoulder_roll shoulder_yaw elbow"
_G1 = _sides("left right", "hip_pitch hip_roll hip_yaw knee ankle_pitch ankle_roll")
_G1 += _sides("waist", "yaw roll pitch")
_G1 += _sides("left right", f"{_ARM} wrist_roll wrist_pitch wrist_yaw")
_H1 = _sides("right left", "hip_roll hip_pitch knee")
_H1 += ("torso", "left_hip_yaw", "right_hip_yaw", "", "left_ankle", "right_ankle")
_H1 += _sides("right left", _ARM)
MODELS = {
    "go2": Model("unitree_go", _sides("fr fl rr rl", "hip thigh calf"), (1,) * 20),
    "g1": Model("unitree_hg", _G1, (1,) * 29 + (0,) * 6),
    "h1": Model("unitree_go", _H1, (0x0A,) * 10 + (1,) * 10),
}

_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_PLAIN = b"\0\1"  # how a message begins in little-endian CDR of version 1


def crc(words: np.ndarray) -> int:
    """CRC-32/MPEG-2 of 32-bit words, each from its highest bit. zlib's is its mirror image."""
    mirrored = zlib.crc32(words.astype(">u4").tobytes().translate(_REVERSED)) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "big").translate(_REVERSED), "little")


class Layout:
    """A message as a NumPy record, which is laid out as the C struct that the CRC covers.

    On the wire a nested struct is not padded at its ends, so some bytes lie elsewhere.
    """

    def __init__(self, name: str) -> None:
        self.dtype, in_memory, on_wire = _dtype(name), list[int](), [3]
        for start, size in _leaves(self.dtype, 0):
            at = -(-(on_wire[-1] + 1) // size) * size
            in_memory += range(start, start + size)
            on_wire += range(at, at + size)
        self.in_memory, self.on_wire = np.array(in_memory), np.array(on_wire[1:])
        self.size = on_wire[-1] + 1

    def blank(self) -> Any:
        return np.zeros(1, self.dtype)[0]

    def encode(self, record: Any) -> bytes:
        """It also sets the record's CRC."""
        record["crc"] = self.crc(record)
        content = np.zeros(self.size, np.uint8)
        content[1], content[self.on_wire] = 1, record.base.view(np.uint8)[self.in_memory]
        return content.tobytes()

    def decode(self, content: bytes) -> Any:
        """None, if it has the wrong form."""
        if len(content) < self.size or content[:2] != _PLAIN:
            return None
        record = self.blank()
        record.base.view(np.uint8)[self.in_memory] = np.frombuffer(content, np.uint8)[self.on_wire]
        return record

    def crc(self, record: Any) -> int:
        return crc(record.base.view("<u4")[:-1])


layout = cache(Layout)


def _dtype(name: str) -> np.dtype:
    if name not in DEFINITIONS:
        return np.dtype("uint8" if name == "octet" else name).newbyteorder("<")
    members = fields(DEFINITIONS[name])
    return np.dtype([(n, _dtype(kind), (int(k),) if k else ()) for n, kind, k in members], True)


def _leaves(dtype: np.dtype, start: int) -> list[tuple[int, int]]:
    """Where each number starts, and its size."""
    if dtype.subdtype:
        each, (count,) = dtype.subdtype
        return [leaf for k in range(count) for leaf in _leaves(each, start + k * each.itemsize)]
    if dtype.fields:
        return [leaf for own in dtype.fields.values() for leaf in _leaves(own[0], start + own[1])]
    return [(start, dtype.itemsize)]
