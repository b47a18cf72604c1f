"""Where names and sizes allow two readings, physics decides; where it cannot, both are offered."""

import re
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT
from realgap.logs.corrections import commanded
from realgap.logs.names import meaning, split_element, tokens
from realgap.logs.physics import UP, Signals, agreement, find_z_down, uprightness
from realgap.logs.sources import Source, ask

if TYPE_CHECKING:
    from realgap.logs.mapping import Mapping

DECISIVE = 2.0  # of `Mechanism.misfit`: a sevenfold change in what one joint leaves unexplained
Z_DOWN_WORDS = {"ned", "frd", "down", "pd", "d"}
_UNITREE = re.compile(r"(?i)motor_?(state|cmd)|low_?(state|cmd)|unitree")
_MUJOCO = re.compile(r"qpos|qvel")


def resolve(mapping: "Mapping") -> None:
    """Corrects the guessed sources, and marks each as certain or in doubt."""
    _feedforward(mapping)
    _small_angles(mapping)
    _leg_order(mapping)
    for group in (IMU_QUAT, BASE_QUAT):
        _quaternion_order(mapping, group)
    _gyro_unit(mapping)
    _frames(mapping)
    _rotor_order(mapping)


def joint_motion(
    mapping: "Mapping",
) -> tuple[Signals, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each joint's position, and its load: the torque, or else a position servo's error."""
    signals, positions, loads = mapping.signals(), {}, {}
    for name in [joint.name for joint in mapping.robot.joints] if mapping.robot else ():
        if (position := signals.get(f"{name}.position")) is not None:
            positions[name] = position[:, 0]
            mode, command = commanded(name, mapping.robot), signals.get(f"{name}.command")
            if command is not None and mode in ("position", "effort"):
                loads[name] = command[:, 0] - (mode == "position") * position[:, 0]
    return signals, positions, loads


def misfit(mapping: "Mapping") -> float:
    """`Mechanism.misfit` of the sources as they stand; 0 if nothing can be compared."""
    signals, positions, loads = joint_motion(mapping)
    return mapping.mechanism.misfit(signals, positions, loads) if loads and mapping.mechanism else 0


def _feedforward(mapping: "Mapping") -> None:
    """Beside a position target, "tau_cmd" may be the servo loop's output, and a speed its limit."""
    sources = [source for source in mapping.guessed if source.quantity.endswith("_command")]
    sources = [source for source in sources if not meaning(source.column, {}).feedforward]
    sources = [
        source for source in sources if source.table.rows > 20 and np.nan_to_num(source.raw).any()
    ]
    signals = mapping.signals() if sources else None
    for source in sources if signals else ():
        assert signals
        names = [
            f"{source.thing}.{quantity}" for quantity in ("command", "position", source.quantity)
        ]
        if (table := signals.get(*names)) is None:
            continue
        command, position, sent = signals.smooth(table).T
        terms = np.column_stack([command - position, signals.smooth(table[:, 1], 1)])
        rows = np.isfinite(terms.sum(axis=1) + sent)
        if rows.sum() < 20 or np.ptp(command[rows]) < 1e-9:
            continue
        if source.quantity == "velocity_command":
            if np.nanmin(source.raw) == np.nanmax(source.raw):
                mapping.sources.remove(source)
            continue
        gains = np.linalg.lstsq(terms[rows], sent[rows])[0]
        if gains[0] > 0 and np.var(terms[rows] @ gains - sent[rows]) < 0.003 * np.var(sent[rows]):
            source.target = replace(source.target, channel="")
            mapping.notes.append(
                f"{source.column!r} follows the servo's error, so it is the loop's output and no "
                "feed-forward torque."
            )


def _small_angles(mapping: "Mapping") -> None:
    """Beside joints in degrees, one that stays under 7 may be in degrees too, or in radians."""
    small = [
        source for source in mapping.sources if source.ambiguity and source.quantity == "position"
    ]

    def moves(source: Source) -> bool:
        command = mapping.source(f"{source.thing}.command")
        servo = command and command.target.unit == "deg"
        values = command.raw if command and servo else source.raw
        return bool(np.nanmax(values) - np.nanmin(values) > (0.1 if servo else 0.3))

    def read_in_radians(choice: tuple[bool, ...]) -> None:
        for source, radians in zip(small, choice, strict=True):
            old, new = ("deg", "rad") if radians else ("rad", "deg")
            for other in mapping.guessed:
                if other.thing == source.thing and other.target.unit in (old, f"{old}/s"):
                    other.set_unit(other.target.unit.replace(old, new))

    if not any(map(moves, small)):
        return
    choices = list(product((False, True), repeat=len(small))) if len(small) <= 4 else []
    misfits = {}
    for choice in choices or [(False,) * len(small), (True,) * len(small)]:
        read_in_radians(choice)
        misfits[choice] = misfit(mapping)
    best = min(misfits, key=misfits.__getitem__)
    for k, source in enumerate(small):
        rival = min(value for choice, value in misfits.items() if choice[k] != best[k])
        source.certain = rival > misfits[best] + DECISIVE
    read_in_radians(
        tuple(radians and source.certain for radians, source in zip(best, small, strict=True))
    )
    in_radians = [source.thing for source in small if source.target.unit == "rad"]
    hinges = [
        source
        for source in mapping.sources
        if source.quantity == "position" and source not in small
    ]
    in_degrees = ", ".join(source.thing for source in hinges if source.target.unit == "deg")
    if in_radians:
        mapping.notes.append(
            f"Units are mixed: {in_degrees} in degrees and, as the joints' loads show, "
            f"{', '.join(in_radians)} in radians."
        )
    unclear = [source for source in small if not source.certain]
    # A vector has one unit, unless that has just been disproved.
    unclear = [source for source in unclear if in_radians or not split_element(source.column)[1]]
    unclear = [
        source
        for source in unclear
        if moves(source) or (in_radians and abs(np.nanmean(source.raw)) > 0.02)
    ]
    lines = {source.key(mapping.shared): f"{source.target.channel} in rad" for source in unclear}
    for source in small:
        source.ambiguity = "" if source.certain else source.ambiguity
    for source in unclear:
        problem = (
            f"{in_degrees} is in degrees, but {', '.join(other.thing for other in unclear)} could "
            "be in radians or in degrees"
        )
        source.ambiguity = ask(source.table, problem, lines, ' (or "in deg")')


def _leg_order(mapping: "Mapping") -> None:
    """A quadruped's motors are numbered differently by Unitree and by each simulator."""
    sources, robot = [source for source in mapping.sources if source.numbered], mapping.robot
    sources = [
        source for source in sources if "_" not in source.quantity or "command" in source.quantity
    ]
    if (
        not robot
        or len({source.thing for source in sources}) not in (8, 12, 16)
        or mapping.settings.rename
    ):
        return
    if not mapping.mechanism or not (legs := mapping.mechanism.legs):
        return
    own = tuple(joint.name for joint in robot.joints)
    right, left = ([legs[k] for k in order.split()] for order in ("FR FL RR RL", "FL FR RL RR"))
    unitree = (*(j for leg in right for j in leg[:3]), *(j for leg in right for j in leg[3:]))
    orders = {
        tuple(joint for joints in zip(*left, strict=True) for joint in joints): "Isaac Lab's",
        tuple(joint for leg in left for joint in leg): "left first",
        unitree: "Unitree's",
        own: "the model's",
    }
    signals, positions, loads = joint_motion(mapping)
    if len(positions) < len(own):
        return
    ranges, scores = {joint.name: joint.range for joint in robot.joints}, {}
    for order in orders:
        names = dict(zip(own, order, strict=True))
        moved, loaded = ({names[j]: v for j, v in part.items()} for part in (positions, loads))
        outside = sum(
            np.nanmin(v) < ranges[j][0] - 0.3 or np.nanmax(v) > ranges[j][1] + 0.3
            for j, v in moved.items()
        )
        scores[order] = 2 * DECISIVE * outside
        scores[order] += mapping.mechanism.misfit(signals, moved, loaded) if loaded else 0
    plausible = [order for order in orders if scores[order] < min(scores.values()) + DECISIVE]
    words = " ".join(source.key() for source in sources)
    stated = any(source.stated for source in sources)
    order, why = plausible[0], "as the joints' loads and ranges show"
    if len(plausible) > 1:
        if _UNITREE.search(words) and unitree in plausible:
            order, why = unitree, "as their names are Unitree's"
        elif own in plausible and (own == unitree or stated or _MUJOCO.search(words)):
            order, why = own, "which the motion cannot confirm"
        else:
            offers = "".join(f"\n    joints = {list(o)}  # {orders[o]}" for o in plausible[::-1])
            refusal = InputError(
                f"{sources[0].table.where()}: the order of the numbered motors' legs is unclear. "
                f"Add one of these under [logs] in realgap.toml:{offers}"
            )
            for source in sources:
                source.ambiguity = refusal
            return
    mapping.notes[:] = [note for note in mapping.notes if not note.startswith("Numbered columns")]
    mapping.notes.append(
        f"Numbered motors are in {orders[order]} order, {why}: {', '.join(order)}."
    )
    for source in sources:
        source.target = replace(
            source.target, channel=f"{order[own.index(source.thing)]}.{source.quantity}"
        )
        source.certain, source.reordered = True, order != own


def _quaternion_order(mapping: "Mapping", group: tuple[str, ...]) -> None:
    """Numbered elements have been mapped as w, x, y, z, and may be x, y, z, w."""
    sources = [source for source in map(mapping.source, group) if source and source.numbered]
    if len(sources) < 4:
        return
    signals, thing = mapping.signals(), sources[0].thing
    if (first := signals.quat(group)) is None:
        return
    readings = {"wxyz": first, "xyzw": np.roll(first, 1, axis=1)}
    gyro, accel = signals.get(*GYRO), signals.get(*ACCEL)
    mount = mapping.mount if thing == "base" else np.eye(3)
    misfits: dict[str, list[float]] = {}
    if gyro is not None:
        measured = signals.smooth(gyro @ mount.T)
        misfits["agrees with the gyro"] = [
            1 - agreement(measured, signals.turning(q), False).sum() for q in readings.values()
        ]
    if mapping.rotors:
        misfits["leans the way that it flies"] = [
            1 - abs(signals.leaning(q).sum()) for q in readings.values()
        ]
    elif accel is not None:
        worlds = [signals.smooth(rotation.rotate(q, accel @ mount.T)) for q in readings.values()]
        misfits["agrees with gravity"] = [
            30 * (1 - agreement(world, 0 * world + UP, False).sum()) for world in worlds
        ]
    misfits["has the robot upright"] = [0.7 * (1 - uprightness(q)) for q in readings.values()]
    misfits["starts level and heading along x"] = [
        float(np.linalg.norm(q[0, 1:]) > 0.02) for q in readings.values()
    ]
    for why, values in misfits.items():
        if min(values) < 0.3 and max(values) > 3 * min(values) + 0.1:
            order = list(readings)[int(np.argmin(values))]
            mapping.notes.append(f"The {thing} quaternion is taken as {order}, which {why}.")
            for source, axis in zip(sources, order, strict=True):
                source.target, source.certain = (
                    replace(source.target, channel=f"{thing}.quat_{axis}"),
                    True,
                )
            return
    lines = {source.key(mapping.shared): source.target.channel for source in sources}
    problem = "the quaternion's order is unclear: it could be w, x, y, z or x, y, z, w"
    for source in sources:
        source.ambiguity = ask(source.table, problem, lines, ", in its true order")


def _gyro_unit(mapping: "Mapping") -> None:
    """A slow turn in deg/s has the size of a quick one in rad/s."""
    sources = [source for source in mapping.guessed if source.target.channel in GYRO]
    if len(sources) == 3 and not any(source.target.unit for source in sources):
        signals = mapping.signals()
        gyro, quats = signals.get(*GYRO), map(signals.quat, (IMU_QUAT, BASE_QUAT))
        quat = next((quat for quat in quats if quat is not None), None)
        if gyro is not None and quat is not None:
            sizes = [
                np.linalg.norm(v, axis=1, keepdims=True)
                for v in (signals.smooth(gyro), signals.turning(quat))
            ]
            if (
                agreement(sizes[0], sizes[1])[0] > 0.8
                and 40 < np.nanstd(sizes[0]) / np.nanstd(sizes[1]) < 80
            ):
                mapping.notes.append("By the attitude, gyro rates are taken to be in deg/s.")
                for source in sources:
                    source.set_unit("deg/s")


def _frames(mapping: "Mapping") -> None:
    """Turns north-east-down into north-west-up, and forward-right-down into forward-left-up."""
    groups = (*BASE_POSITION, *BASE_QUAT, *IMU_QUAT, *GYRO, *ACCEL)
    sources = [source for source in mapping.guessed if source.target.channel in groups]
    if not sources or any(source.ambiguity or source.target.factor != 1 for source in sources):
        return
    pose = [source for source in sources if source.thing == "base"]
    named = any(Z_DOWN_WORDS & set(tokens(source.column)) for source in pose)
    found = find_z_down(mapping.signals().log, mapping.robot, mapping.mount, named)
    names = dict.fromkeys(channel[:-2] for channel in found.channels)
    turned = {
        source: replace(source.target, factor=-1 if source.target.channel in found.channels else 1)
        for source in sources
        if source.target.channel[:-2] in names
    }
    lines = {source.key(mapping.shared): str(target) for source, target in turned.items()}
    for source, target in turned.items():
        if found.certain:
            source.target = target
        else:
            problem = f"z may be down, as in north-east-down: {found.reason}"
            source.ambiguity = ask(source.table, problem, lines, ' (without "* -1" if z is up)')
    for source in sources:
        source.certain = found.certain
    if turned and found.certain:
        mapping.notes.append(
            f"z is down, as {found.reason}. So y and z of {', '.join(names)} change sign."
        )


def _rotor_order(mapping: "Mapping") -> None:
    """PX4 and ArduPilot number a quadrotor's motors across: front right, rear left, front left."""
    sources = [source for source in mapping.guessed if source.thing in mapping.rotors]
    sources = [source for source in sources if source.quantity == "command"]
    if len(sources) != 4 or not mapping.mechanism:
        return
    sources.sort(key=lambda source: mapping.rotors.index(source.thing))
    signals, places = mapping.signals(), mapping.mechanism.rotor_places(mapping.rotors)
    across = np.argmax(np.array([[1, -1], [-1, 1], [1, 1], [-1, -1]]) @ places.T, axis=1)
    gyro, quat = signals.get(*GYRO), signals.quat(BASE_QUAT)
    rate = (
        gyro @ mapping.mount.T
        if gyro is not None
        else None
        if quat is None
        else signals.turning(quat)
    )
    throttles = signals.get(*(source.target.channel for source in sources))
    if rate is None or throttles is None or len(set(across)) < 4:
        return
    own, other = (
        agreement(
            signals.smooth(throttles @ (arms[:, ::-1] * [1, -1])), signals.smooth(rate[:, :2], 1)
        ).sum()
        for arms in (places, places[across])
    )
    if other > max(0.5, own + 0.3):
        for source, k in zip(sources, across, strict=True):
            source.target = replace(source.target, channel=f"{mapping.rotors[k]}.command")
            source.reordered = True
        order = ", ".join(source.thing for source in sources)
        mapping.notes.append(f"By how the flight turns, the motors are in the order {order}.")
