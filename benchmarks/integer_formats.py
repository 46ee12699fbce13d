"""The integer formats against float on test rows, and the C against emlearn on emulated chips.

python benchmarks/integer_formats.py DATA_FOLDER [--runs FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from built_runs import TABLES, built
from demur.evaluation.fidelity import REFERENCE_MEMBERS, REFERENCE_SEED
from demur.evaluation.metrics import fidelity
from demur_export.c import integer
from demur_export.devices import measure_on_device
from demur_export.devices.emulation import Firmware
from demur_export.quantization.rows import spaced_rows
from demur_runtime import Predictor
from host_rivals import emlearn
from measuring import print_table

FORMATS = ("tflite-int8", "tflite-int16", "c-int")
FIDELITY_ROWS = 5000
DEVICE_ROWS = 16

EMLEARN_ENTRY = """
static float inputs[%d];
void *demur_input(void)
{
    return inputs;
}
void demur_entry(const void *given, void *label)
{
    *(int32_t *)label = eml_net_predict(&net, given, sizeof inputs / sizeof *inputs);
}
"""


def closeness(run):
    features, model = run.split.test.features, run.path / "model"
    some = np.random.default_rng(0).permutation(len(features))[:FIDELITY_ROWS]
    _, reference = run.teacher.moments(features[some], REFERENCE_MEMBERS, REFERENCE_SEED)
    exact = run.model.graph.run(features)
    in_float = fidelity(reference, exact.uncertainty[some])
    figures = {"float: fidelity; rows declined": f"{in_float:.4f}; {exact.abstain.mean():.1%}"}
    for name in FORMATS:
        if name == "c-int":
            answer = integer.load(model / name)(features)
        else:
            answer = Predictor(model, name).predict(features)
        lost = in_float - fidelity(reference, answer.uncertainty[some])
        same = np.mean(answer.probability.argmax(axis=1) == exact.probability.argmax(axis=1))
        title = f"`{name}`: fidelity lost; same class; rows declined"
        figures[title] = f"{lost:.4f}; {same:.2%}; {answer.abstain.mean():.1%}"
    for name in FORMATS[:2]:
        found = run.metrics["exports"][name]
        arena = found["details"]["tflite_micro"]["arena_bytes"]
        figures[f"`{name}`: file; arena"] = f"{kilobytes(found['bytes'])}; {kilobytes(arena)}"
    return figures


def emlearn_instructions(graph, device, features):
    """The classifier alone, on inputs already scaled, and without a softmax."""
    layers = graph.nodes_for("logits")
    activations = ["relu" if layer.relu else "identity" for layer in layers]
    parts = activations, [layer.weights for layer in layers], [layer.bias for layer in layers]
    inputs, logits = graph.values(features, "inputs", "logits")
    code = emlearn.net.c_generate_net_loadable(*parts, prefix="net")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "net.c")
        source.write_text(code + EMLEARN_ENTRY % inputs.shape[1])
        found = Firmware(device, [source], ["-I", emlearn.includedir]).run(np.float32(inputs), 1)
    if not np.array_equal(found.answers[:, 0], logits.argmax(axis=1)):
        raise RuntimeError("emlearn's code gives other classes than the model")
    return found.instructions.mean()


def on_chips(run):
    features, figures = spaced_rows(run.split.test.features, DEVICE_ROWS), {}
    for device in ("cortex-m4", "cortex-m0"):
        theirs = emlearn_instructions(run.model.graph, device, features)
        figures[f"{device}, emlearn's classifier alone: instructions"] = f"{theirs:,.0f}"
        for name, ours in measure_on_device(run.path / "model", device, features).items():
            count = ours["instructions"]
            figures[f"{device}, `{name}`: instructions"] = (
                f"{count:,} ({theirs / count:.1f}x fewer)"
            )
            sizes = (kilobytes(ours[key]) for key in ("flash_bytes", "ram_bytes"))
            figures[f"{device}, `{name}`: flash; RAM"] = "; ".join(sizes)
    return figures


def kilobytes(size):
    return "not measured" if size is None else f"{size / 1000:.1f} kB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keeps the runs, and builds only absent ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        runs = {name: built(name, arguments.data, folder, FORMATS) for name in TABLES}
        for measure in (closeness, on_chips):
            columns = [measure(run) for run in runs.values()]
            rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
            print_table(["", *runs], rows)


if __name__ == "__main__":
    main()
