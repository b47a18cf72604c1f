"""A LeRobot checkpoint as a controller. LeRobot itself runs it, so any of its policies will do."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError, brief
from realgap.core.lerobot import ACTION, STATE, Units
from realgap.core.vision import Shape
from realgap.importers.policies.files import dig, read_text
from realgap.runtime.controller import Controller

PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")


def checkpoint_folder(path: Path) -> Path:
    """`path` is a checkpoint's pretrained_model, or a folder of its run above that."""
    within = ("", "pretrained_model", "checkpoints/last/pretrained_model")
    folder = next((path / each for each in within if (path / each / "config.json").is_file()), None)
    if not folder:
        raise InputError(
            f"{path} has no config.json. Give a LeRobot checkpoint's pretrained_model."
        )
    if not (folder / "model.safetensors").is_file():
        raise InputError(
            f"{folder} has no model.safetensors. Other weights can run any code, and are never "
            "loaded. Save the policy again with LeRobot's `save_pretrained`."
        )
    for name in PROCESSORS:
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} has no {name}, so it is from before LeRobot 0.4. Convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`."
            )
        steps = _read(folder / name).get("steps")
        if not isinstance(steps, list) or not all(dig(step, "registry_name") for step in steps):
            raise InputError(
                f"{folder / name} has a step with no `registry_name`. LeRobot would import and run "
                "whatever it names, so it is refused. Register that step, and save it again."
            )
    return folder


def data_set_info(folder: Path) -> dict[str, Any]:
    """The meta/info.json of the data set that it learned from, if that is on this computer."""
    settings = _read(file) if (file := folder / "train_config.json").is_file() else {}
    root = dig(settings, "dataset", "root")
    return _read(info) if root and (info := Path(str(root), "meta/info.json")).is_file() else {}


def controllers(
    folder: Path, units: Units, camera: Shape | None, instruction: str
) -> Callable[[int], Controller]:
    """A function that begins `count` episodes at once."""
    key, size = _camera(folder, len(units.joints), camera)
    policy, before, after = _load(folder)
    import torch

    def step(readings: np.ndarray, goal: np.ndarray, *image: np.ndarray) -> np.ndarray:
        batch: dict[str, Any] = {STATE: torch.tensor(units.theirs(readings), dtype=torch.float32)}
        if image:
            pictures = torch.tensor(cropped(image[0], size)).permute(0, 3, 1, 2)
            batch[key] = torch.nn.functional.interpolate(
                pictures, size, mode="bilinear", antialias=True
            )
        batch["task"] = [instruction] * len(readings)
        with torch.inference_mode():
            return units.ours(after(policy.select_action(before(batch))).cpu().numpy())

    def begin(count: int) -> Controller:
        for part in (policy, before, after):
            part.reset()
        return Controller(
            step, [f"{j}.position" for j in units.joints], (), camera if key else None
        )

    return begin


def cropped(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The middle of square pictures, in the proportions of `size`."""
    side = images.shape[1]
    rows, columns = (round(side * length / max(size)) for length in size)
    top, left = (side - rows) // 2, (side - columns) // 2
    return images[:, top : top + rows, left : left + columns, :3]


def _camera(folder: Path, joints: int, camera: Shape | None) -> tuple[str, tuple[int, int]]:
    """The name, height and width of the picture that it sees, once the rest suits the robot."""
    config = _read(file := folder / "config.json")
    try:
        features = {**config["input_features"], **config["output_features"]}
        shapes = {name: tuple(feature["shape"]) for name, feature in features.items()}
        cameras = [name for name, feature in features.items() if feature["type"] == "VISUAL"]
    except (KeyError, TypeError):
        raise InputError(f"{file} lists no features. Give a LeRobot checkpoint.") from None
    if others := shapes.keys() - {STATE, ACTION, *cameras}:
        raise InputError(f"{folder} observes {min(others)}. Only joints and a camera can be given.")
    for name in (STATE, ACTION):
        if shapes.get(name, (joints,)) != (joints,):
            raise InputError(
                f"{folder} has {shapes[name][0]} numbers in {name}, and the robot has {joints} "
                "driven joints. Make the project from the policy's own robot."
            )
    if len(cameras) > 1:
        raise InputError(f"{folder} sees {', '.join(cameras)}, and a task has one camera.")
    if cameras and (not camera or camera[2] < 3):
        raise InputError(
            f'{folder} sees {cameras[0]}. Set camera = "colour" under [task] in realgap.toml, and '
            "place it as the real one is."
        )
    return (cameras[0], shapes[cameras[0]][1:]) if cameras else ("", (0, 0))


def _load(folder: Path) -> tuple[Any, Any, Any]:
    os.environ.setdefault("HF_HUB_OFFLINE", "1")  # It is read on import.
    try:
        import torch
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    except ImportError as error:
        raise InputError(
            f'A LeRobot checkpoint needs LeRobot ({error}). Run `pip install ".[lerobot]"`.'
        ) from None
    try:
        config = PreTrainedConfig.from_pretrained(folder)
        config.device = "cuda" if torch.cuda.is_available() else "cpu"
        if hasattr(config, "pretrained_backbone_weights"):  # It would fetch what the file replaces.
            config.pretrained_backbone_weights = None
        policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
        here = {"device_processor": {"device": config.device}}
        return policy, *make_pre_post_processors(config, str(folder), preprocessor_overrides=here)
    except Exception as error:  # LeRobot's have no common base.
        raise InputError(
            f"LeRobot cannot load {folder} ({brief(repr(error), 300)}). Install the release that "
            "trained it, with that policy's extra."
        ) from error


def _read(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is no valid JSON ({error}). Copy it again.") from None
    return content if isinstance(content, dict) else {}
