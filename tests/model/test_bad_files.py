"""Whatever the file holds, the result is a robot or a message with the place and the cause."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.samples import BALL, compiled, joint, link, pendulum, save, urdf

from realgap.core.errors import InputError
from realgap.importers import expand, import_model, open_model

LIMIT = '<limit lower="-1" upper="1" effort="2" velocity="3"/><dynamics damping="0.1"/>'
URDF = pendulum(link("arm", extra=f"<collision>{BALL}</collision>"), kind="revolute", extra=LIMIT)
MJCF = """<mujoco><worldbody>\n<body name="a" pos="0 0 1"><freejoint/><geom size="0.1" mass="1"/>
  <body name="b"><joint name="j" range="-9 9"/><geom size="0.1"/></body></body></worldbody>
  <actuator><position joint="j" kp="3" gear="2" forcerange="-1 1"/></actuator></mujoco>"""
XACRO = '<robot name="x" xmlns:xacro="http://www.ros.org/wiki/xacro">\n{}</robot>'
LAUGHS = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(12))
AB = link("a"), link("b")
CHAIN = [link(f"l{k + 1}") + joint(f"j{k}", f"l{k}", f"l{k + 1}") for k in range(300)]

BAD = {
    "is empty": " \n",
    "line 1: this is not valid XML": b"\x89PNG\r\n\x00\x01",
    "ends inside <joint>": URDF[: URDF.index("<limit") + 9],
    "line 1: XML entities": f'<!DOCTYPE r [<!ENTITY e0 "ha">{LAUGHS}]><robot name="&e12;"/>',
    "nested more than 250": "<robot>" + "<a>" * 100_000,
    "more than 200 links": urdf(link("l0"), *CHAIN),
    "top element is <sdf>": "<sdf><model/></sdf>",
    "no <link>": urdf(),
    "no <body>": "<mujoco/>",
    "more than one root link: a, b": urdf(*AB),
    "a, b hang on a cycle": urdf(*AB, joint("j", "a", "b"), joint("k", "b", "a")),
    "closes a loop": urdf(*AB, joint("j", "a", "b"), joint("k", "a", "b")),
    "second link is named 'a'": urdf(*AB, link("a")),
    "unknown link 'amr'. Did you mean 'arm'": URDF.replace('child link="arm"', 'child link="amr"'),
    "unknown joint type 'hinge'": URDF.replace("revolute", "hinge"),
    'line 3: <mass value="nan">': URDF.replace('"2.0"', '"nan"'),
    'line 3: <mass value="2,5">': URDF.replace('"2.0"', '"2,5"'),
    "negative mass": URDF.replace('"2.0"', '"-2"'),
    "should be 3 finite numbers": URDF.replace("0.0 1.0 0.0", "0 1"),
    "zero <axis>": URDF.replace("0.0 1.0 0.0", "0 0 0"),
    "Write 'inertial'": URDF.replace("inertial", "Inertial"),
    "Write 'damping'": URDF.replace("damping", "dampng"),
    "mimics a cycle": pendulum(extra='<mimic joint="pivot"/>'),
    "is not the robot's first joint": urdf(
        *AB, link("c"), joint("j", "a", "b"), joint("k", "b", "c", "floating")
    ),
    "line 2: this is xacro": XACRO.format('<xacro:property name="m" value="1"/>'),
    "Rename it to robot.xml.xacro": URDF.replace('"2.0"', '"${m}"'),
    'line 2: <body pos="0 nan 1"> is not finite': MJCF.replace("0 0 1", "0 nan 1"),
    "line 2: MuJoCo refuses this: .*unrecognized attribute: 'masss'": MJCF.replace("mass", "masss"),
    "gone.xml does not exist": '<mujoco><include file="gone.xml"/></mujoco>',
    "includes itself": '<mujoco><include file="robot.xml"/></mujoco>',
    "more than 10000 copies": MJCF.replace(
        "<freejoint/>", '<replicate count="999">' * 3 + "</replicate>" * 3
    ),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    path = save(tmp_path, BAD[cause], "robot.xml")
    with pytest.raises(InputError, match=cause) as refusal:
        import_model(path)
    assert str(refusal.value).startswith(str(path))


def test_an_error_in_an_included_file_names_that_file_and_line(tmp_path):
    save(tmp_path, MJCF.replace('joint="j"', 'joint="k"'), "part.xml")
    with pytest.raises(InputError, match=r"part\.xml, line 4: .*'k'"):
        import_model(save(tmp_path, '<mujoco><include file="part.xml"/></mujoco>', "robot.xml"))


def test_a_wrong_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        import_model(tmp_path / "robot.urdf")
    with pytest.raises(InputError, match="is not a file"):
        import_model(tmp_path)
    save(tmp_path, pendulum(), "urdf/arm.urdf")
    with pytest.raises(InputError, match=r"such as .*urdf.arm\.urdf"):
        import_model(tmp_path)


def test_a_xacro_error_names_the_missing_package(tmp_path):
    source = XACRO.format('<xacro:include filename="$(find no_such_package)/a.xacro"/>')
    with pytest.raises(InputError, match="no package 'no_such_package'"):
        import_model(save(tmp_path, source, "robot.xacro"))


def test_a_runaway_xacro_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(expand, "MAX_SECONDS", 1)
    with pytest.raises(InputError, match="more than 1 s"):
        import_model(save(tmp_path, XACRO.format('<link name="${9**9**9}"/>'), "robot.xacro"))


@pytest.mark.parametrize("source", [URDF, MJCF], ids=["urdf", "mjcf"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f'\n\n<?xml version="1.0" encoding="latin-1"?><!-- ° -->{text}'.encode(
            "latin-1"
        ),
        lambda text: text.replace('"', "'").replace("=", " = "),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, source, resave):
    plain = open_model(save(tmp_path, source, "plain.xml"))
    assert open_model(save(tmp_path, resave(source), "other.xml")).mjcf == plain.mjcf


@settings(max_examples=200)
@given(st.sampled_from([URDF, MJCF]), st.data())
def test_a_damaged_file_gives_a_robot_or_a_message(tmp_path_factory, source, data):
    values = ["", " ", "0", "-1", "1e-300", "1e8", "1e400", "world", "a", "0 0 0", "é/ ", "fixed"]
    for _ in range(data.draw(st.integers(1, 3))):
        piece = data.draw(st.sampled_from(list(re.finditer(r'"[^"]*"|<[^<>]*/>', source))))
        choices = [f'"{value}"' for value in values] if piece[0][0] == '"' else ["", piece[0] * 2]
        source = (
            source[: piece.start()] + data.draw(st.sampled_from(choices)) + source[piece.end() :]
        )
    with contextlib.suppress(InputError):
        robot = open_model(save(tmp_path_factory.getbasetemp(), source, "damaged.xml"))
        assert compiled(robot).nu == len(robot.actuators)
        assert all(a.limits[0] < a.limits[1] for a in robot.actuators)
