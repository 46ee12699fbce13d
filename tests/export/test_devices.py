import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import synthetic
from demur_export.c import write_float_folder
from demur_export.c.folder import self_test_rows
from demur_export.c.integer import write_integer_folder
from demur_export.devices import OnDevice, device_cost, measure_on_device
from demur_export.devices.emulation import DEVICES, Firmware
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import ordinary_rows
from demur_runtime import DemurError
from demur_runtime.errors import UnavailableError
from demur_runtime.manifest import Manifest

needs_cortex = synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")

GRAPH = synthetic.head_graph(hidden=(40, 17))
SCHEMA = synthetic.schema_for(GRAPH)


@pytest.fixture(scope="module")
def fixed():
    return quantize(GRAPH, ordinary_rows(GRAPH.encoding, 300), Recipe(16))


@pytest.fixture
def model(tmp_path, fixed):
    """A model folder whose C is not to be trusted."""
    Manifest(SCHEMA, GRAPH).write(tmp_path / "model")
    Manifest(SCHEMA, fixed).write(tmp_path / "model/c-int/fixed_point")
    (tmp_path / "model/c-int/demur_model_int.c").write_text("#error not from the graph")
    return tmp_path / "model"


@needs_cortex
@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_of_known_length_measures_as_that(tmp_path, device):
    (tmp_path / "loop.c").write_text(
        "static volatile char kept[400]; static const char table[3000] = {1};\n"
        "void *demur_input(void) { static int row; return &row; }\n"
        "void demur_entry(const void *row, void *answer) { volatile char stack[2000];"
        "int turns = *(const int *)row; stack[0] = kept[0] = table[turns & 1]; *(int *)answer = 7;"
        '__asm__ volatile(".syntax unified\\n1: subs %0, #1\\n bne 1b" : "+l"(turns) :: "cc"); }'
    )
    turns = np.array([[1000], [5_000_000]], np.int32)  # the second outlasts the timer's period
    firmware = Firmware(device, [tmp_path / "loop.c"])
    found = firmware.run(turns, answer_words=1)
    assert found.instructions == pytest.approx(2 * turns[:, 0], abs=50)
    assert (found.answers == 7).all()
    sizes = firmware.flash, firmware.static_ram, found.stack
    assert sizes == pytest.approx((3050, 400, 2000), abs=50)
    # Each turn is a subtraction of 1 cycle and a taken branch of 3.
    assert firmware.trace(turns[0])["inputs"] == pytest.approx((2000, 4000), abs=50)


@needs_cortex
@pytest.mark.parametrize("device", DEVICES)
def test_both_folders_answer_edge_cases_rightly_on_the_chip(model, fixed, device):
    rows = self_test_rows(GRAPH.encoding)
    figures = measure_on_device(model, device, rows[10:])
    assert figures["c"]["flash_bytes"] > 4 * sum(GRAPH.macs)
    assert 100 < figures["c-int"]["ram_bytes"] < 2000
    for each in figures.values():
        by_layer = {layer["name"]: layer["instructions"] for layer in each["layers"]}
        assert sum(by_layer.values()) == pytest.approx(each["instructions"], rel=0.1)
        assert by_layer["hidden2"] > 3 * by_layer["logits"]
        assert each["instructions"] < each["worst_instructions"] < 2 * each["cycles"]
    if device == "cortex-m4":
        cost = device_cost(fixed, device, rows[10:])._asdict()
        assert cost.items() <= figures["c-int"].items()
    else:
        assert figures["c-int"]["instructions"] < figures["c"]["instructions"] / 3


@needs_cortex
def test_wrong_answers_on_the_chip_are_an_error(tmp_path, fixed):
    folder = write_integer_folder(fixed, SCHEMA, "m", tmp_path)
    folder.source.write_text(folder.source.read_text().replace("smlad ", "smlsd "))
    with pytest.raises(DemurError, match="differs from the reference"):
        OnDevice(folder, fixed, "cortex-m4").run(self_test_rows(GRAPH.encoding))


@synthetic.needs("arm-none-eabi-gcc")
def test_the_integer_model_calls_no_floating_point_routine(tmp_path, fixed):
    source = write_integer_folder(fixed, SCHEMA, "m", tmp_path).source
    flags = ["-mthumb", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-S", "-o", "-"]
    for chip, level in (("cortex-m0", "-O2"), ("cortex-m4", "-O0")):
        command = ["arm-none-eabi-gcc", f"-mcpu={chip}", level, *flags, source]
        assembly = subprocess.check_output(command, text=True)
        assert set(re.findall(r"__aeabi_\w+", assembly)) <= {"__aeabi_lmul", "__aeabi_lasr"}
        assert ("smlad" in assembly) == (chip == "cortex-m4")


@synthetic.needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize("kind", ["c", "c-int"])
def test_the_self_test_passes_on_aarch64(tmp_path, fixed, kind):
    if kind == "c":
        write_float_folder(GRAPH, SCHEMA, "m", tmp_path)
    else:
        write_integer_folder(fixed, SCHEMA, "m", tmp_path)
    compiler = "aarch64-linux-gnu-gcc -std=c99 -O2 -Wall -Wextra -Werror -pedantic -static"
    command = f"{compiler} -S m.c && {compiler} m.s examples/selftest.c -lm && qemu-aarch64 a.out"
    assert re.match(
        rb"(\d\d) of \1 rows", subprocess.check_output(command, shell=True, cwd=tmp_path)
    )
    assert bool(re.search(r"fmla\s+v\d+\.4s", (tmp_path / "m.s").read_text())) == (kind == "c")


def test_integer_c_of_0_2_0_is_not_measured_and_the_remedy_is_named():
    model = Path(__file__).parents[1] / "stored/format_1/integers/run/model"
    with pytest.raises(DemurError, match="demur export --to c-int"):
        measure_on_device(model, "cortex-m4")


def test_missing_tools_are_named(model, no_compiler):
    with pytest.raises(UnavailableError, match="apt install gcc-arm-none-eabi"):
        measure_on_device(model, "cortex-m4")


def test_an_unknown_device_gets_the_nearest_name(model):
    with pytest.raises(DemurError, match='did you mean "cortex-m4"'):
        measure_on_device(model, "cortexm4")
