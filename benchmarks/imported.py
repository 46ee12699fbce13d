"""What demur adds to MLPerf Tiny's int8 models: what it declines, and what that costs.

python benchmarks/imported.py DATA RUNS [--models DS-CNN,ResNet-8]
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from scipy.ndimage import gaussian_filter
from tflite_micro import runtime

import demur
from demur.evaluation.metrics import fidelity
from demur_export.c.integer import stored_model
from demur_export.devices import device_cost
from demur_runtime import Predictor
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.graph import operations as op
from measuring import print_table, timed_demur

FILES = {"DS-CNN": "kws_ref_model.tflite", "ResNet-8": "pretrainedResnet_quant.tflite"}
BUILT_ON, CORRUPTED, IN_MICRO = 5000, 500, 100


def odd_images(x, data, random):
    fashion = np.load(data / "fashion_mnist/fashion_mnist_test.npz")["x_test"][: len(x)]
    kinds = {
        "Noise of 25 levels": x + random.normal(0, 25, x.shape),
        "Blur of 1.5 pixels": gaussian_filter(x, (0, 1.5, 1.5, 0)),
        "Brightness × 0.15": x * 0.15,
        "Brightness × 3": x * 3,
        "Covered lens": random.normal(8, 3, x.shape),
        "Fashion-MNIST": np.pad(fashion, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=3),
        "CIFAR-100": np.load(data / "cifar/cifar100_some.npz")["x"][: len(x)],
    }
    return {name: np.round(rows).clip(0, 255) for name, rows in kinds.items()}


def odd_sounds(x, _, random):
    return {
        "Noise": random.normal(x.mean(axis=(0, 1)), x.std(axis=(0, 1)), x.shape),
        "Reversed time": x[:, ::-1],
        "Shuffled frames": np.stack([random.permutation(row) for row in x]),
        "Frozen signal": x[:, [24]].repeat(49, axis=1),
        "Half the coefficients zeroed": x * (np.arange(10) < 5)[:, None],
        "Double gain": 2 * x,
    }


def built(name, data, runs):
    """The run, the cost of building it, and labelled rows that the build has not learnt from."""
    is_sound = name == "DS-CNN"
    source = data / ("speech_commands/test_mfcc.npz" if is_sound else "cifar/cifar10_test.npz")
    arrays, folder, cost = dict(np.load(source)), runs / name.lower(), None
    if not folder.exists():
        runs.mkdir(parents=True, exist_ok=True)
        np.savez(rows := folder.with_suffix(".npz"), **{k: v[:BUILT_ON] for k, v in arrays.items()})
        network = data / "mlperf_tiny" / FILES[name]
        before = sum(os.times()[2:4])
        _, gigabytes = timed_demur("build", rows, "--from", network, "--out", folder)
        cost = sum(os.times()[2:4]) - before, gigabytes
    run = demur.open_run(folder)
    places = np.append(run.split.test.numbers - 1, np.arange(BUILT_ON, len(arrays["x"])))
    return run, cost, arrays["x"][places].astype(np.float32), arrays["y"][places]


def up_to_logits(path):
    """The original file without its softmax, whose 8-bit probabilities would tie."""
    model, builder = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0), flatbuffers.Builder()
    model.subgraphs[0].outputs = model.subgraphs[0].operators.pop().inputs
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Original:
    def __init__(self, content):
        self.content, self.litert = content, Interpreter(model_content=content, num_threads=1)
        self.litert.allocate_tensors()
        self.ports = self.litert.get_input_details()[0], self.litert.get_output_details()[0]

    def codes(self, rows):
        scale, zero_point = self.ports[0]["quantization"]
        return (np.round(rows / scale) + zero_point).clip(-128, 127).astype(np.int8)

    def in_litert(self, row):
        self.litert.set_tensor(self.ports[0]["index"], self.codes(row)[None])
        self.litert.invoke()
        return self.litert.get_tensor(self.ports[1]["index"])[0]

    def in_micro(self, rows):
        micro = runtime.Interpreter.from_bytes(self.content, arena_size=1 << 20)
        for row in self.codes(rows):
            micro.set_input(row[None], 0)
            micro.invoke()
            yield micro.get_output(0)[0].copy()


def time_ratio(predictor, original, rows):
    """Of CPU time, in turns. Both sides start from a row of floats."""
    ratios = []
    for turn in np.split(rows[:500], 25):
        seconds = []
        for call in (predictor.predict, original.in_litert):
            start = time.process_time()
            for row in turn:
                call(row)
            seconds.append(time.process_time() - start)
        ratios.append(seconds[0] / seconds[1])
    return np.median(ratios)


def classifier_alone(graph):
    """The C needs scores, so they are a copy of the logits."""
    codes = graph.quantizations[LOGITS]
    ends = (
        op.Reshape(SCORES, (LOGITS,), (graph.classes,), quantization=codes),
        op.Largest(ABSTENTION_SCORE, (SCORES,), quantization=codes),
        op.Softmax(PROBABILITY, (LOGITS,)),
        op.HalfSigmoid(UNCERTAINTY, (SCORES,)),
    )
    return replace(graph, nodes=(*graph.nodes_for(LOGITS), *ends))


def measure(name, data, runs):
    run, cost, x, y = built(name, data, runs)
    predictor, original = (
        Predictor(run.path / "model"),
        Original(up_to_logits(data / "mlperf_tiny" / FILES[name])),
    )
    answer, graph = predictor.predict(x), stored_model(run.path / "model/c-int").graph
    abstention_score = 1 - answer.probability.max(axis=1)
    cut, wrong = np.quantile(abstention_score, 1 - answer.abstain.mean()), answer.label != y
    odd = (odd_sounds if name == "DS-CNN" else odd_images)(
        x[:CORRUPTED], data, np.random.default_rng(0)
    )
    shares, same = {}, [answer.label == [original.in_litert(row).argmax() for row in x]]
    for kind, rows in odd.items():
        said = predictor.predict(rows := rows.astype(np.float32))
        shares[kind] = said.abstain.mean(), np.mean(1 - said.probability.max(axis=1) > cut)
        same.append(said.label == [original.in_litert(row).argmax() for row in rows])
    shares["Mean"] = np.mean(list(shares.values()), axis=0)
    rows = [[kind, f"{ours:.0%}", f"{plain:.0%}"] for kind, (ours, plain) in shares.items()]
    print_table([f"{name}: declined", "By demur", "By confidence alone"], rows)

    flat, same = x.reshape(len(x), -1), np.concatenate(same)
    exact = graph.codes(flat[:IN_MICRO], LOGITS)[0] == list(original.in_micro(x[:IN_MICRO]))
    spread = run.teacher.moments(flat[:2000], 2000, seed=1)[1]
    whole, alone = (device_cost(g, "cortex-m4", flat) for g in (graph, classifier_alone(graph)))
    figures = {
        "Ordinary inputs declined": f"{answer.abstain.mean():.1%} of {len(x):,}",
        "Errors caught, against confidence alone": f"{answer.abstain[wrong].sum()} against "
        f"{(abstention_score > cut)[wrong].sum()}, of {wrong.sum()}",
        "Labels equal to the original's in LiteRT": f"{same.sum():,} of {len(same):,}",
        "Logits equal to TFLite Micro's": f"{exact.sum():,} of {exact.size:,}",
        "Fidelity of the model": f"{run.metrics['evaluation']['fidelity']:.3f}",
        "Fidelity of the int8 file in LiteRT": f"{fidelity(spread, answer.uncertainty[:2000]):.3f}",
        "Added Cortex-M4 instructions": f"{whole.instructions / alone.instructions - 1:.1%}",
        "Added flash": f"{(whole.flash_bytes - alone.flash_bytes) / 1000:.1f} kB",
        "Predictor against LiteRT": f"{time_ratio(predictor, original, x):.2f}x",
        "Build": "built before"
        if cost is None
        else f"{cost[0]:.0f} s of CPU time, {cost[1]:.1f} GB",
    }
    print_table(["Figure", name], figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--models", default=",".join(FILES))
    given = parser.parse_args()
    for model in given.models.split(","):
        measure(model, given.data, given.runs)
