"""The export on a Jetson or a Raspberry Pi: 64-bit Arm, TensorRT's operators and systemd."""

import configparser
import os
import shlex
import shutil
import subprocess
from importlib.resources import files

import onnx
import pytest
from export.policies import WARNINGS
from export.test_c_code import EVERY_KIND, showing
from robots import ROD, from_text
from seeing import chaser

from realgap.core.operations import KINDS
from realgap.export.c_step import to_c
from realgap.export.compiler import BARE, ZIG
from realgap.export.onnx_step import to_onnx

# Those of ours that docs/operators.md of onnx-tensorrt lists for TensorRT 8.5, up to opset 17.
# Look there before you add one.
TENSORRT = """Abs Add Cast Concat Conv Cos Elu Erf Flatten Floor Gather Greater Identity IsNaN Less
MatMul Mul Reciprocal ReduceMax ReduceMin ReduceSum Reshape Sigmoid Sin Softmax Softplus Sqrt Sub
Sum Tanh Transpose Where"""
# With no C library, the program's exit status is Linux's call 93.
START = """#include "policy.h"
void _start(void);
void _start(void) {
    long status = policy_self_test();
    __asm__ volatile("mov x0, %0; mov x8, 93; svc 0" : : "r"(status) : "x0", "x8");
}
"""


def test_every_operation_uses_only_what_tensorrt_lists():
    assert {step.kind for step in EVERY_KIND} == set(KINDS)
    for policy in (showing(EVERY_KIND, 7)[0], chaser()):
        model = onnx.load_from_string(to_onnx(policy))
        assert {node.op_type for node in model.graph.node} <= set(TENSORRT.split())
        assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
        types = {constant.data_type for constant in model.graph.initializer}
        assert types <= {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}


@pytest.mark.skipif(not (shutil.which("qemu-aarch64") or os.getenv("CI")), reason="no qemu-user")
@pytest.mark.parametrize("damaged", [False, True])
def test_the_c_step_passes_its_self_test_on_64_bit_arm(damaged, tmp_path):
    sources = to_c(showing(EVERY_KIND, 7)[0], from_text(ROD))
    if damaged:  # It loses its check for NaN, which the fourth step must find.
        sources["policy.c"] = sources["policy.c"].replace("> 0x7F800000u;", "== 0x7F800000u;")
    (tmp_path / "policy.h").write_text(sources["policy.h"])
    (tmp_path / "all.c").write_text(sources["policy.c"] + START)
    arm = ["-target", "aarch64-linux-none", "-O2", *BARE, *WARNINGS]
    subprocess.run([*ZIG, "cc", *arm, "-c", "all.c", "-o", "all.o"], cwd=tmp_path, check=True)
    subprocess.run([*ZIG, "ld.lld", "all.o", "-o", "self_test"], cwd=tmp_path, check=True)
    status = subprocess.run(["qemu-aarch64", tmp_path / "self_test"]).returncode
    assert status == 4 * damaged


def test_the_systemd_unit_starts_the_robot_only_once_for_each_arming(tmp_path):
    shutil.copy(files("realgap.export") / "templates" / "realgap.service", tmp_path)
    file, unit = tmp_path / "realgap.service", configparser.ConfigParser()
    unit.read(file)
    service = unit["Service"]
    assert unit.sections() == ["Unit", "Service"] and service["Restart"] == "no"
    assert shlex.split(service["ExecStart"])[1:3] == ["-m", "realgap.runtime"]
    armed = tmp_path / "armed"
    armed.touch()
    gate = shlex.split(service["ExecStartPre"].replace("/run/realgap.armed", str(armed))[1:])
    assert [subprocess.run(gate, capture_output=True).returncode for _ in range(2)] == [0, 1]
    if shutil.which("systemd-analyze"):
        file.write_text(file.read_text().replace("/opt/realgap/venv/bin/python", "/bin/true"))
        checked = subprocess.run(["systemd-analyze", "verify", file], capture_output=True)
        assert checked.returncode == 0 and b"realgap.service" not in checked.stderr
