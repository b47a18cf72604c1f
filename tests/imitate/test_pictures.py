import io
import json
import shutil

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from realgap.core import frames
from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.logs import read_logs, write_log
from realgap.logs.pictures import VideoReader, find_video

KEY, LENGTHS = "observation.images.wrist", (9, 12, 10)
PATHS = {
    "v2.1": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    "v3.0": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}


def numbered(number):
    """A picture whose red tells its number."""
    return np.full((32, 48, 3), [8 * number, 100, 30], np.uint8)


def film(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (48, 32))
    for number in numbers:
        video.write(numbered(number)[..., ::-1].copy())
    video.release()


def png(number):
    content = io.BytesIO()
    Image.fromarray(numbered(number)).save(content, "PNG")
    return {"bytes": content.getvalue(), "path": "frame.png"}


def data_set(root, version, kind="video"):
    """Three episodes. The position in a row is the number of its picture, in hundredths."""
    episodes = np.repeat(range(3), LENGTHS)
    numbers, starts = np.arange(len(episodes)), np.cumsum(LENGTHS) - LENGTHS
    state = (numbers[:, None] / 100).tolist()
    columns = {"observation.state": state, "action": state, "episode_index": episodes}
    columns["timestamp"] = np.float32((numbers - starts[episodes]) / 30)
    table = pa.table(columns | ({KEY: list(map(png, numbers))} if kind == "image" else {}))
    features = {name: {"names": ["knee.pos"]} for name in ("observation.state", "action")}
    features |= {KEY: {"dtype": kind}, "observation.images.top": {"dtype": "video"}}
    info = {"features": features, "video_path": PATHS[version], "chunks_size": 2}
    for folder in ("data/chunk-000", "meta/episodes/chunk-000"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    if version == "v2.1":
        for k in range(3):
            file = root / f"data/chunk-000/episode_{k:06d}.parquet"
            pq.write_table(table.filter(episodes == k), file)
            video = f"videos/chunk-{k // 2:03d}/{KEY}/episode_{k:06d}.mp4"
            film(root / video, numbers[episodes == k])
        return
    pq.write_table(table, root / "data/chunk-000/file-000.parquet")
    places = {"chunk_index": [0] * 3, "file_index": [0, 0, 1], "from_timestamp": [0, 0.3, 0]}
    places = {"episode_index": [0, 1, 2]} | {f"videos/{KEY}/{k}": v for k, v in places.items()}
    pq.write_table(pa.table(places), root / "meta/episodes/chunk-000/file-000.parquet")
    film(root / f"videos/{KEY}/chunk-000/file-000.mp4", numbers[episodes < 2])
    film(root / f"videos/{KEY}/chunk-000/file-001.mp4", numbers[episodes == 2])


def projector():
    return VideoReader(lambda picture: picture.mean(axis=(0, 1)))


@pytest.mark.parametrize(
    ("version", "kind"), [("v2.1", "video"), ("v3.0", "video"), ("v3.0", "image")]
)
def test_each_row_of_a_lerobot_data_set_gets_its_own_picture(tmp_path, version, kind):
    data_set(tmp_path, version, kind)
    logs, reader = read_logs([tmp_path]), projector()
    assert [log.episode for log in logs] == [0, 1, 2]
    for log in [*logs, logs[1], logs[0]]:
        times, colours = reader.read(find_video(log, "wrist"), log)
        np.testing.assert_allclose(times, log.time, atol=1e-6)
        np.testing.assert_allclose(colours[:, 0], 800 * log.channels["knee.position"], atol=5.5)
        np.testing.assert_allclose(colours[:, 1:].mean(axis=0, dtype=float), [100, 30], atol=6)


def test_a_data_set_that_is_not_whole_says_what_is_wrong(tmp_path):
    data_set(tmp_path, "v3.0")
    log = read_logs([tmp_path])[1]
    for camera, words in [(None, "2 cameras.*--video"), ("wrst", "unknown camera")]:
        with pytest.raises(InputError, match=words):
            find_video(log, camera)
    found = find_video(log, KEY)
    film(found.path, range(11))
    with pytest.raises(InputError, match=r"has pictures for 0.0 s of the 0.4 s"):
        projector().read(found, log)
    found.path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="Copy it again"):
        projector().read(found, log)
    found.path.unlink()
    with pytest.raises(InputError, match="with its videos"):
        find_video(log, KEY)
    shutil.rmtree(tmp_path / "meta/episodes")
    with pytest.raises(InputError, match="does not say where"):
        find_video(log, KEY)
    (tmp_path / "meta/info.json").write_text("{")
    with pytest.raises(InputError, match=r"info.json is damaged"):
        read_logs([tmp_path])


def test_pictures_beside_a_tidy_log(tmp_path):
    time = 7 + np.arange(10) / 30
    write_log(Log("", time, {"knee.position": time}), tmp_path / "take.csv")
    (log,) = read_logs([tmp_path])
    with pytest.raises(InputError, match=r"beside it as take.mp4"):
        find_video(log)
    film(tmp_path / "take.mp4", range(20))
    times, colours = projector().read(find_video(log), log)
    np.testing.assert_allclose(times, time)
    np.testing.assert_allclose(colours[:, 0], 8 * np.arange(10), atol=5.5)
    picture = np.full((2, 2, 1), 0.25)
    (tmp_path / "take.frames").write_bytes(frames.header((2, 2, 1)) + frames.frame(7.1, picture))
    times, pictures = projector().read(find_video(read_logs([tmp_path])[0]), log)
    assert times.tolist() == [7.1] and np.array_equal(pictures, [picture])


def test_a_tracked_object_is_found_among_the_columns(tmp_path):
    rows = "".join(f"{k / 50},0.1,0.2,250,-40,{10 + k}\n" for k in range(5))
    (tmp_path / "take.csv").write_text("t,knee_pos,knee_cmd,cube_x,cube_y,cube_z\n" + rows)
    (log,) = read_logs([tmp_path])
    found = log.table([f"object.position_{axis}" for axis in "xyz"])
    np.testing.assert_allclose(found[-1], [0.25, -0.04, 0.014])
