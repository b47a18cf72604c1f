import base64
import io
import re

import numpy as np
from PIL import Image
from toys import edit

import realgap
from realgap.demo import EXAMPLES, ROBOTS


def tiles(html):
    """Each sheet of the page, as its pictures."""
    for text in re.findall(r'<img src="data:image/png;base64,([^"]+)"', html):
        sheet = np.asarray(Image.open(io.BytesIO(base64.b64decode(text))), float)
        yield sheet.reshape(-1, 34, 8, 34, 3).swapaxes(1, 2).reshape(-1, 34, 34, 3)[:, 1:-1, 1:-1]


def test_the_report_shows_the_views_that_the_project_asks_for(tmp_path):
    project = realgap.init(EXAMPLES / ROBOTS["lift"][0], tmp_path / "p", task="lift", say=str)
    assert "What the camera sees" not in project.report().read_text()

    edit(project, {"[task]\n": '[task]\ncamera = "both"\ncamera_size = 32\n'})
    colour, depth = tiles(html := project.report().read_text())
    assert (len(colour), len(depth)) == (32, 8) and "img-src data:" in html
    assert colour.mean(axis=(1, 2)).std(axis=0).min() > 20

    edit(project, {"[randomization]\n": '[randomization]\n"camera/saturation" = { value = 0 }\n'})
    colour, _ = tiles(project.report().read_text())
    assert not np.ptp(colour, axis=-1).any()

    edit(project, {"camera_size = 32": 'camera_body = "<b>"'})
    html = project.report().read_text()
    assert "No view could be drawn" in html and "&lt;b&gt;" in html and "<b>" not in html
