import numpy as np
import pytest
from PIL import Image
from toys import pole_project


def test_play_writes_a_video_with_no_display_and_no_shapes(tmp_path, cli, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MJPYTHON_BIN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    project = pole_project(tmp_path)
    code, out, _ = cli("play", project.path)
    assert code == 0 and "writes a video" in out and "Episode 1: success" in out
    with Image.open(project.path / "play-1.gif") as film:
        leans, seconds = [], 0
        for frame in range(film.n_frames):
            film.seek(frame)
            red, _, blue = np.array(film.convert("RGB"), int)[40:].T
            leans.append(abs(np.nonzero(blue > red + 60)[0].mean() - 240))
            seconds += film.info["duration"] / 1000
    assert leans[0] > 2 > leans[-1] and seconds == pytest.approx(2.8, abs=0.1)
    for name, words in {"play-1.gif": "stays as it is", "film.avi": ".mp4"}.items():
        code, _, error = cli("play", project.path, "--out", project.path / name)
        assert code == 2 and words in error


def test_play_writes_mp4_given_ffmpeg(tmp_path):
    reader = pytest.importorskip("imageio_ffmpeg")
    film = pole_project(tmp_path).play(tmp_path / "film.mp4")
    assert reader.count_frames_and_secs(film)[1] == pytest.approx(2.8, abs=0.1)
