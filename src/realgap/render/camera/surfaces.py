"""Pictures of real kinds of surface, for tests of transfer. Training never draws them."""

import string
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import fourier_gaussian

SIDE = 256  # texels
EACH = 4  # pictures of each family
DOWN, ACROSS = np.mgrid[:SIDE, :SIDE] / SIDE
Rng = np.random.Generator


def wood(rng: Rng) -> np.ndarray:
    plank = np.floor(4 * DOWN).astype(int)
    rings = 28 * DOWN + 1.1 * _rough(rng, (9, 45)) + 9 * rng.random(4)[plank]
    grain = 0.6 * (rings % 1) ** 2 + 0.12 * _rough(rng, (0.5, 9)) + 0.35 * rng.random(4)[plank]
    light = np.array([0.87, 0.7, 0.48]) * rng.uniform(0.55, 1.05)
    joints = 1 - 0.6 * (4 * DOWN % 1 < 0.02)
    return _mixed(light, light * [0.62, 0.5, 0.4], grain) * joints[..., None]


def marble(rng: Rng) -> np.ndarray:
    swirl = sum(_rough(rng, width) * width / 22 for width in (1.5, 4, 10, 25))
    veins = (1 - np.abs(np.sin(2 * np.pi * (DOWN + ACROSS) + swirl))) ** 3
    stone, vein = rng.permutation([rng.uniform(0.8, 0.95, 3), rng.uniform(0.1, 0.3, 3)])
    return _mixed(stone, vein, veins)


def granite(rng: Rng) -> np.ndarray:
    minerals = rng.uniform(0.1, 0.85, (4, 1)) * rng.uniform(0.85, 1.15, (4, 3))
    return minerals[np.argmax([_rough(rng, 1.2) for _ in minerals], axis=0)]


def tartan(rng: Rng) -> np.ndarray:
    yarns = rng.uniform(0.05, 0.85, (4, 3))
    sett = np.repeat(rng.integers(0, 4, 16), 4)
    threads = yarns[np.tile([*sett, *sett[::-1]], 2)]
    over = (SIDE * (DOWN + ACROSS) % 4 < 2)[..., None]
    return np.where(over, threads[:, None], threads) * (1 + 0.08 * _rough(rng, 0.6)[..., None])


def steel(rng: Rng) -> np.ndarray:
    scratches = 0.06 * _rough(rng, (0.4, 20)) + 0.05 * _rough(rng, (20, 60))
    return (rng.uniform(0.35, 0.75) + scratches)[..., None] * rng.uniform(0.95, 1.05, 3)


def newsprint(rng: Rng) -> np.ndarray:
    page = Image.new("RGB", (SIDE, SIDE), tuple(rng.integers(205, 240, 3).tolist()))
    letters = rng.choice(list(string.ascii_lowercase + " " * 6), (20, 56))
    ImageDraw.Draw(page).text((0, 0), "\n".join(map("".join, letters)), (30, 30, 35))
    return np.asarray(page) / 255


def samples() -> list[np.ndarray]:
    """A photograph and two shaded maps that come with Matplotlib, unless a packager cut them."""
    folder, found = Path(matplotlib.get_data_path(), "sample_data"), []
    if (file := folder / "grace_hopper.jpg").is_file():
        with Image.open(file) as photo:
            found += [photo.convert("RGB"), photo.convert("RGB").crop((100, 300, 512, 600))]
    for name, key in (("jacksboro_fault_dem.npz", "elevation"), ("topobathy.npz", "topo")):
        if (folder / name).is_file():
            with np.load(folder / name) as arrays:
                shaded = matplotlib.colors.LightSource().shade(
                    arrays[key], matplotlib.colormaps["gist_earth"]
                )
            found.append(Image.fromarray((255 * shaded[..., :3]).astype(np.uint8)))
    return [np.asarray(picture.resize((SIDE, SIDE))) / 255 for picture in found]


FAMILIES = (wood, wood, marble, granite, tartan, steel, newsprint)


@cache
def surfaces() -> np.ndarray:
    """(pictures, SIDE, SIDE, 3) bytes, the same in every run."""
    rng = np.random.default_rng(0)
    drawn = [family(rng) for family in FAMILIES for _ in range(EACH)]
    return (255 * np.clip([*drawn, *samples()], 0, 1)).astype(np.uint8)


def _rough(rng: Rng, width: float | tuple[float, float]) -> np.ndarray:
    """Smooth noise with a standard deviation of 1, which repeats without a seam."""
    spectrum = fourier_gaussian(np.fft.rfft2(rng.random((SIDE, SIDE))), width, SIDE)
    field = np.fft.irfft2(spectrum)
    return (field - field.mean()) / field.std()


def _mixed(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    return first + (second - first) * share[..., None]
