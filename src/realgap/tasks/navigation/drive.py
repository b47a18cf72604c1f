"""Race a car with steered wheels around a track that it has never seen, from its measured pose."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from realgap.env import Robot, Scene, State, Task, TaskSettings, anatomy, compose
from realgap.env.mdp import driving, events, observations, quantities, rewards, symmetry
from realgap.env.mdp import terminations as tests
from realgap.env.mdp.randomization import ASSUMED, between, scaled

ROBOT = {"rate": 20.0}
WIDTH = 3.0  # wheelbases
MARGIN = 0.8  # the share of the track's width that training may use
LEARNING: dict[str, Any] = {
    "steps": 400_000,
    "robots": 256,
    "horizon": 16,
    "minibatches": 4,
    "episode": 8.0,
    "discount": 0.96,
    "critic": [64, 64],
    "exploration": 0.3,
    "stop_at": 1.1,  # It laps from the start, and goes on getting faster.
}
drives = anatomy.car_drives


def guess(robot: Robot) -> dict[str, Any]:
    vehicle = anatomy.Vehicle.of(robot)
    width, speed = WIDTH * vehicle.car.wheelbase, vehicle.top_speed
    return {"track_width": float(f"{width:.2g}"), "speed_limit": float(f"{speed:.2g}")}


def advise(robot: Robot, task: Task) -> tuple[dict[str, Any], list[str]]:
    vehicle, data = anatomy.Vehicle.of(robot), anatomy.compiled(robot)[1]
    height = data.subtree_com[1, 2] - data.xpos[1, 2] - vehicle.car.middle[2]
    tipping = np.ptp(vehicle.car.places[:, 1]) / 2 / height  # g
    advice = (
        f"With a friction of {vehicle.grip:g}, this car rolls over before it slides, and fewer of "
        'its laps succeed. Rubber has about 1: set "floor/friction" under [randomization].'
    )
    return {}, [advice] * bool(vehicle.grip > tipping)


def drive(scene: Scene, settings: TaskSettings, tightest: tuple = (1.3, 2.5)) -> Task:
    vehicle, floor, period = anatomy.Vehicle.of(scene.robot), scene.with_floor(), scene.robot.period
    edge, limit = (settings.track_width or 0) / 2, settings.speed_limit or 0
    tracks = driving.random_tracks(vehicle, tightest)
    seconds = math.ceil(tracks.length / min(0.8 * vehicle.pace, 0.6 * limit))
    offset, speed = driving.off_centre(vehicle), driving.track_speed(vehicle)
    hint = driving.pure_pursuit() if settings.pure_pursuit else None

    def left_track(state: State) -> np.ndarray:
        return offset(state) > edge * (MARGIN if state.training else 1)

    def lapped(state: State) -> np.ndarray:
        return quantities.noted("speed")(state) * state.time >= tracks.length

    crashed = tests.any_of(left_track, driving.rolled_over(vehicle))
    return compose(
        floor,
        training_scene=replace(
            floor, timestep=scene.timestep or period / math.ceil(period / 0.0101)
        ),
        command=driving.track_ahead(vehicle),
        observations=[
            driving.track_in_view,
            observations.with_history(driving.measured_velocity),
            observations.last_actions(2),
            *filter(None, [hint]),
        ],
        actions=driving.steer_and_throttle(limit, hint),
        resets=[driving.on_track(vehicle, tracks, edge / 3)],
        updates=[driving.follow_track(vehicle, tracks), events.running_mean("speed", speed)],
        rewards={
            "progress": (1 / min(vehicle.pace, limit), speed),
            "edge": (-5.0, lambda state: (offset(state) / edge - 0.45).clip(0, 0.5) ** 2),
            "crash": (-30.0, crashed),
            "action_rate": (-0.1, rewards.action_rate),
        },
        success=lapped,
        seconds=seconds,
        hold=period,
        failure=crashed,
        criterion=f"from rest, it laps an unseen track of {tracks.length:.0f} m in {seconds} s, "
        f"and its middle never strays over {edge:g} m from the centre line",
        privileged=[offset, driving.car_velocity(vehicle), lambda s: s.parameter("floor/friction")],
        metrics={"speed, m/s": speed, "rear slip angle, degrees": driving.slip_angle(vehicle)},
        assumed={
            **ASSUMED,
            "floor/friction": between(0.75 * vehicle.grip, 1.1 * vehicle.grip),
            "motor/*/lag": between(0, 0.05, shared=True),
            "sensor/base.*/delay": between(0, 0.03, shared=True),
            "sensor/base.*/noise": between(0, 0.002, shared=True),
        },
        varied={"floor/friction": scaled(0.1)},
        symmetry=symmetry.left_right(actions=[-1, 1]),
        learning=LEARNING,
        harder={"tighter bends": partial(drive, scene, settings, (1.1, 1.3))},
    )
