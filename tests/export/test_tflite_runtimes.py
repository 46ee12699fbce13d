"""Each TFLite file in TFLite Micro and in tflite-runtime 2.14."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import demur_runtime
import synthetic
from demur.exporting import export_folder
from demur.settings import ExportStep
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.tflite.flatbuffer import operator_names
from demur_export.tflite.micro import run_in_micro
from demur_runtime import DemurError, Predictor
from demur_runtime.backends.tflite import Session
from demur_runtime.backends.tflite_integer import InputScaling
from demur_runtime.manifest import Manifest
from demur_train.progress import silent

OLD_PYTHON = os.environ.get("TFLITE_RUNTIME_PYTHON")
MODELS = {
    "head": (None, ["tflite", "tflite-int8", "tflite-int16"]),  # a trained one
    "mlp": (synthetic.paper_graph("mlp"), ["tflite-int16"]),
    "trees": (synthetic.paper_graph("trees"), ["tflite"]),
    "members": (synthetic.members_graph(hidden=(60, 40, 20), members=8), ["tflite"]),
}
FILES = [(model, name) for model, (_, names) in MODELS.items() for name in names]

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")


@pytest.fixture(scope="module")
def exports(built, tmp_path_factory):
    root = tmp_path_factory.mktemp("tflite")
    found = {}
    for model, (graph, names) in MODELS.items():
        job = synthetic.export_job(graph) if graph else built.model.export_job(ExportStep())
        found[model] = export_folder(job, names, root / model, silent)
    return root, found


def trial(folder):
    graph = Manifest.read(folder).graph
    return np.concatenate([ordinary_rows(graph.encoding, 300, seed=8), edge_rows(graph.encoding)])


@needs_micro
@pytest.mark.parametrize(("model", "name"), FILES)
def test_tflite_micro_gives_litert_s_answers_in_the_headers_arena(exports, model, name):
    from tflite_micro import runtime

    root, found = exports
    path = root / model / found[model][name]["path"]
    header = min((path.parent / f"{path.stem}_micro").glob("*.h")).read_text()
    arena = int(re.search(r"_ARENA_BYTES (\d+)", header)[1])
    assert arena == found[model][name]["details"]["tflite_micro"]["arena_bytes"] < 64 * 1024
    inputs = [trial(root / model)]
    if name != "tflite":
        inputs = InputScaling.from_json(path.with_suffix(".json").read_bytes()).inputs(*inputs)
    micro, lite = runtime.Interpreter.from_file(path, arena_size=arena), Session(path.read_bytes())
    differences = []
    for row in zip(*inputs, strict=True):
        for index, values in enumerate(row):
            micro.set_input(values[None], index)
        micro.invoke()
        outputs = enumerate(lite.run([values[None] for values in row]))
        differences.append([np.abs(micro.get_output(i) - 1.0 * each).max() for i, each in outputs])
    # Integer kernels round products in their own ways, which moves a code now and then.
    limits = np.full(len(differences[0]), 1e-5 if name == "tflite" else 1.0)
    if name == "tflite-int8":  # `novelty` is a rank, so a code of its score spans many of its own
        limits[-1] = 0.01 * 255
    assert (np.mean(differences, axis=0) < limits).all()
    assert np.mean(differences, axis=0)[2] < 0.01


@pytest.mark.skipif(not OLD_PYTHON, reason="needs TFLITE_RUNTIME_PYTHON, with tflite-runtime 2.14")
@pytest.mark.parametrize(("model", "name"), FILES)
def test_the_predictor_falls_back_to_tflite_runtime(exports, tmp_path, model, name):
    folder, rows = exports[0] / model, trial(exports[0] / model)
    np.save(tmp_path / "rows.npy", rows)
    script = (
        "import sys, numpy as np; from demur_runtime import Predictor\n"
        "a = Predictor(*sys.argv[1:]).predict(np.load('rows.npy'))\n"
        "assert sys.modules['tflite_runtime'].__version__ == '2.14.0'\n"
        "np.save('answers.npy', np.column_stack([a.probability, a.uncertainty, a.abstain]))"
    )
    environment = {"PYTHONPATH": str(Path(demur_runtime.__file__).parents[1])}
    subprocess.run(
        [OLD_PYTHON, "-c", script, folder, name], cwd=tmp_path, env=environment, check=True
    )
    answer = Predictor(folder, name).predict(rows)
    expected = np.column_stack([answer.probability, answer.uncertainty, answer.abstain])
    differences = np.abs(np.load(tmp_path / "answers.npy") - expected)
    assert differences.max() < 1e-5 if name == "tflite" else differences.mean() < 1e-3


@synthetic.needs("cc", "g++")
@pytest.mark.parametrize(("model", "name"), [("members", "tflite"), ("head", "tflite-int8")])
def test_the_c_array_is_the_file_and_registers_its_operations(exports, tmp_path, model, name):
    path = exports[0] / model / exports[1][model][name]["path"]
    (source,) = (path.parent / f"{path.stem}_micro").glob("*.c")
    # As MicroMutableOpResolver spells them.
    expected = {
        "tflite": {"FullyConnected", "ArgMax", "SelectV2", "Softmax", "ReduceMax"},
        "tflite-int8": {"Conv2D", "MaxPool2D", "Concatenation", "Sub", "ArgMax"},
    }[name]
    methods = re.findall(r"resolver\.Add(\w+)", source.with_suffix(".h").read_text())
    assert expected <= set(methods)
    prefix = source.stem
    (tmp_path / "main.cpp").write_text(
        f'#include <cstdint>\n#include <cstdio>\n#include "{prefix}.h"\nstruct {{ int count = 0;'
        + "".join(f"int Add{method}() {{ return ++count < 0; }}" for method in methods)
        + f"}} resolver; int main() {{ fwrite({prefix}_data, sizeof {prefix}_data, 1, stdout);"
        f"return !{prefix}_register(resolver) || resolver.count != {prefix.upper()}_OPERATIONS"
        f" || uintptr_t({prefix}_data) % 16; }}"
    )
    strict = "-Wall -Wextra -Werror -pedantic"
    command = f"cc -std=c99 {strict} -c {source} && g++ {strict} -I {source.parent} main.cpp *.o"
    command += " && ./a.out"
    assert subprocess.check_output(command, shell=True, cwd=tmp_path) == path.read_bytes()


def test_auto_never_takes_an_integer_file(exports, no_compiler):
    assert Predictor(exports[0] / "head").backend == "tflite"


def test_changed_scaling_constants_are_refused(tmp_path):
    job = synthetic.export_job(synthetic.head_graph())
    export_folder(job, ["tflite-int16"], tmp_path / "model", silent)
    export_folder(job, ["onnx"], tmp_path / "model", silent)
    assert Predictor(tmp_path / "model", "tflite-int16").predict(job.held_out).abstain.any()
    constants = tmp_path / "model/model_int16.json"
    constants.write_text(constants.read_text().replace('"split": 1', '"split": 2'))
    with pytest.raises(DemurError, match="checksum"):
        Predictor(tmp_path / "model", "tflite-int16")


@needs_micro
def test_an_arena_is_found_though_a_slightly_smaller_one_crashes_the_interpreter():
    stored = Path(__file__).parents[1] / "stored/format_1/head/run/model"
    predictor = Predictor(stored, "numpy")
    rows = trial(stored)[:3]
    found = run_in_micro((stored / "model.tflite").read_bytes(), [rows])
    np.testing.assert_allclose(found.outputs[0], predictor.predict(rows).probability, atol=1e-5)


# Stands in for `tflite::MicroInterpreter`, and passes each row through its standard streams.
PIPED_INTERPRETER = """
#include <cstdio>
#include "%(name)s_selftest.h"
struct Tensor { struct { char raw[4096]; } data; size_t bytes; };
struct Interpreter {
    Tensor inputs[%(input_count)d] = {%(inputs)s}, outputs[%(output_count)d] = {%(outputs)s};
    Tensor *input(int i) { return &inputs[i]; }
    Tensor *output(int i) { return &outputs[i]; }
    int Invoke() {
        for (Tensor &each : inputs) fwrite(each.data.raw, 1, each.bytes, stdout);
        fflush(stdout);
        for (Tensor &each : outputs) if (!fread(each.data.raw, 1, each.bytes, stdin)) return 1;
        return 0;
    }
};
int main() { Interpreter model; return %(name)s_selftest(model); }
"""


def with_first_scales_only(content):
    """The file as a kernel computes it that knows of only one scale for a layer's weights."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization:
            tensor.quantization.scale = tensor.quantization.scale[:1].repeat(
                len(tensor.quantization.scale)
            )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@needs_micro
@synthetic.needs("g++")
@pytest.mark.parametrize(("model", "name"), [*FILES[:3], ("members", "tflite")])
def test_the_self_test_passes_in_tflite_micro_and_fails_in_a_faulty_runtime(
    exports, tmp_path, model, name
):
    from tflite_micro import runtime

    path = exports[0] / model / exports[1][model][name]["path"]
    (source,) = (path.parent / f"{path.stem}_micro").glob("*.c")
    content = path.read_bytes()
    session = Session(content)
    inputs, outputs = (
        [np.zeros(port["shape"], port["dtype"]) for port in ports]
        for ports in (session.inputs, session.outputs)
    )
    context = {"name": source.stem, "input_count": len(inputs), "output_count": len(outputs)}
    for side, arrays in (("inputs", inputs), ("outputs", outputs)):
        context[side] = ", ".join(f"{{{{}}, {each.nbytes}}}" for each in arrays)
    (tmp_path / "main.cpp").write_text(PIPED_INTERPRETER % context)
    flags = ["-std=c++11", "-Ofast", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["g++", *flags, "-I", source.parent, "main.cpp"], cwd=tmp_path, check=True)

    def failures(content, fault=lambda _, output: output):
        micro = runtime.Interpreter.from_bytes(content, arena_size=1 << 20)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([tmp_path / "a.out"], **pipes) as program:
            while all(row := [program.stdout.read(each.nbytes) for each in inputs]):
                for index, (raw, each) in enumerate(zip(row, inputs, strict=True)):
                    micro.set_input(np.frombuffer(raw, each.dtype).reshape(each.shape), index)
                micro.invoke()
                for index in range(len(outputs)):
                    program.stdin.write(fault(index, micro.get_output(index)).tobytes())
                program.stdin.flush()
        return program.returncode

    assert failures(content) == 0
    for stuck in (0, 1):  # as ESP32's kernels never abstained, or always did
        assert failures(content, lambda i, x, stuck=stuck: np.full_like(x, stuck) if i == 2 else x)
    if name == "tflite":
        assert failures(content, lambda i, x: x * np.float32(np.nan) if i == 1 else x)
    else:
        assert failures(with_first_scales_only(content))


@pytest.mark.parametrize("name", ["tflite-int8", "tflite-int16"])
def test_an_integer_file_has_no_form_that_a_board_is_known_to_get_wrong(exports, name):
    content = (exports[0] / "head" / exports[1]["head"][name]["path"]).read_bytes()
    assert not {"FULLY_CONNECTED", "CAST"} & set(operator_names(content))


@pytest.mark.parametrize("name", ["tflite-int8", "tflite-int16"])
def test_vela_places_every_operator_on_an_ethos_u55(exports, tmp_path, name):
    pytest.importorskip("ethosu.vela")
    path = exports[0] / "head" / exports[1]["head"][name]["path"]
    command = [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config", "ethos-u55-128"]
    assert "CPU operators = 0 " in subprocess.check_output(command, cwd=tmp_path, text=True)
