"""What demur adds to MLPerf Tiny's int8 models: what it declines, and what that costs.

python benchmarks/imported.py DATA RUNS [--models DS-CNN,ResNet-8] [--seeds 1,2,3]
"""

import argparse
import bisect
import io
import os
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from scipy import fft, ndimage
from tflite_micro import runtime

import demur
from demur.evaluation.metrics import fidelity
from demur_export.c.integer import stored_model
from demur_export.devices import device_cost
from demur_export.tflite.integer.writer import to_integer_tflite
from demur_runtime import Predictor
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.graph import operations as op
from measuring import print_table, timed_demur

FILES = {"DS-CNN": "kws_ref_model.tflite", "ResNet-8": "pretrainedResnet_quant.tflite"}
BUILT_ON, CORRUPTED, IN_MICRO, DECLINED = 5000, 500, 100, 0.05
SAMPLED, MEMBERS = 2000, 2000  # rows and members, for fidelity


def odd_images(x, data, random):
    """Faults of the families that novelty trains on, with foreign images; and unlike faults."""
    fashion = np.load(data / "fashion_mnist/fashion_mnist_test.npz")["x_test"][: len(x)]
    usual = {
        "Noise of 25 levels": x + random.normal(0, 25, x.shape),
        "Blur of 1.5 pixels": ndimage.gaussian_filter(x, (0, 1.5, 1.5, 0)),
        "Brightness × 0.15": x * 0.15,
        "Brightness × 3": x * 3,
        "Covered lens": random.normal(8, 3, x.shape),
        "Fashion-MNIST": np.pad(fashion, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=3),
        "CIFAR-100": np.load(data / "cifar/cifar100_some.npz")["x"][: len(x)],
    }
    bayer = np.eye(3)[np.add.outer(np.arange(32) % 2, np.arange(32) % 2)]
    unlike = {
        "JPEG of quality 5": np.stack([compressed(row, 5) for row in x]),
        "Turned by 45°": ndimage.rotate(x, 45, (1, 2), reshape=False, order=1, mode="reflect"),
        "Lines read 3 pixels too long": np.stack(
            [np.roll(x[:, line], -3 * line, axis=1) for line in range(32)], axis=1
        ),
        "Colour planes read as pixels": x.transpose(0, 3, 1, 2).reshape(x.shape),
        "Raw Bayer mosaic": (x * bayer).sum(axis=3, keepdims=True).repeat(3, axis=3),
    }
    return [{k: np.round(v).clip(0, 255) for k, v in each.items()} for each in (usual, unlike)]


def compressed(image, quality):
    Image.fromarray(image.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def odd_sounds(x, _, random):
    """The same for MFCCs, which are the first 10 cosine terms of 40 log-mel bands."""
    usual = {
        "Noise": random.normal(x.mean(axis=(0, 1)), x.std(axis=(0, 1)), x.shape),
        "Reversed time": x[:, ::-1],
        "Shuffled frames": np.stack([random.permutation(row) for row in x]),
        "Frozen signal": x[:, [24]].repeat(49, axis=1),
        "Half the coefficients zeroed": x * (np.arange(10) < 5)[:, None],
        "Double gain": 2 * x,
    }
    bands = fft.idct(x, n=40, axis=2, norm="ortho")
    spectra = {
        "Twice as fast, said twice": np.tile(bands[:, ::2], (1, 2, 1, 1))[:, :49],
        "Two speakers at once": np.logaddexp(bands, np.roll(bands, 1, axis=0)),
        "Spectrum moved up by 8 bands": bands[:, :, (np.arange(40) - 8).clip(0)],
        "Spectrum inverted": bands[:, :, ::-1],
    }
    unlike = {k: fft.dct(v, axis=2, norm="ortho")[:, :, :10] for k, v in spectra.items()}
    return usual, unlike | {"Axes exchanged": x.transpose(0, 2, 1, 3).reshape(x.shape)}


def built(name, seed, data, runs):
    """The run, the cost of building it, and labelled rows that the build has not learnt from."""
    is_sound = name == "DS-CNN"
    source = data / ("speech_commands/test_mfcc.npz" if is_sound else "cifar/cifar10_test.npz")
    arrays, folder, cost = dict(np.load(source)), runs / f"{name.lower()}-{seed}", None
    if not folder.exists():
        runs.mkdir(parents=True, exist_ok=True)
        np.savez(rows := folder.with_suffix(".npz"), **{k: v[:BUILT_ON] for k, v in arrays.items()})
        network = data / "mlperf_tiny" / FILES[name]
        before = sum(os.times()[2:4])
        _, gigabytes = timed_demur(
            "build", rows, "--from", network, "--seed", seed, "--out", folder
        )
        cost = sum(os.times()[2:4]) - before, gigabytes
    run = demur.open_run(folder)
    places = np.append(run.split.test.numbers - 1, np.arange(BUILT_ON, len(arrays["x"])))
    return run, cost, arrays["x"][places].astype(np.float32), arrays["y"][places]


def without_last(path, count):
    """The original file without its last operators. Its softmax's 8-bit probabilities would tie."""
    model, builder = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0), flatbuffers.Builder()
    for _ in range(count):
        model.subgraphs[0].outputs = model.subgraphs[0].operators.pop().inputs[:1]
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
        return self.on_codes(self.codes(row))

    def on_codes(self, codes):
        self.litert.set_tensor(self.ports[0]["index"], codes[None])
        self.litert.invoke()
        return self.litert.get_tensor(self.ports[1]["index"])[0]

    def in_micro(self, rows):
        micro = runtime.Interpreter.from_bytes(self.content, arena_size=1 << 20)
        for row in self.codes(rows):
            micro.set_input(row[None], 0)
            micro.invoke()
            yield micro.get_output(0)[0].copy()


def time_ratios(predictor, original, rows):
    """Of CPU time, in turns: to the original on the same floats, and on codes made beforehand."""
    ratios = []
    for turn in np.split(rows[:500], 25):
        seconds, calls = [], (predictor.predict, original.in_litert, original.on_codes)
        for call, inputs in zip(calls, (turn, turn, original.codes(turn)), strict=True):
            start = time.process_time()
            for row in inputs:
                call(row)
            seconds.append(time.process_time() - start)
        ratios.append(seconds[0] / np.array(seconds[1:]))
    return np.median(ratios, axis=0)


def spread_in_litert(teacher, path, rows):
    """The teacher's uncertainty, if LiteRT computes the layers before the noisy one."""
    before = Original(without_last(path, 2))
    scale, zero_point = before.ports[1]["quantization"]
    values = scale * (np.float32([before.in_litert(row) for row in rows]) - zero_point)
    (source,) = teacher.shared_values[0]
    return teacher.after(source).moments(values, MEMBERS, 1)[1]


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


def at_exact_share(declines, count, ordinary):
    """Each row's chance to be declined by a rule that declines `DECLINED` of the ordinary rows.

    `declines(level, rows)` declines fewer as the level rises to `count`. Scores of 8 bits tie, so
    the rule draws lots between the two levels nearest that share.
    """
    level = bisect.bisect(range(count), -DECLINED, key=lambda at: -declines(at, ordinary).mean())
    more, fewer = (declines(at, ordinary).mean() for at in (level - 1, level))
    if not fewer <= DECLINED <= more:
        raise SystemExit(f"no threshold declines {DECLINED:.0%} of the ordinary inputs")
    lot = (DECLINED - fewer) / (more - fewer)
    return lambda rows: lot * declines(level - 1, rows) + (1 - lot) * declines(level, rows)


def rules(predictor, graph, ordinary):
    """The int8 file in LiteRT with its threshold moved, and the same file's confidence alone."""
    thresholds = graph.quantizations[ABSTENTION_SCORE].values(np.arange(-128, 128))

    @cache
    def file(level):
        model = to_integer_tflite(replace(graph, threshold=float(thresholds[level])))
        return IntegerTfliteBackend(model, InputScaling.of(graph), predictor.graph)

    def by_file(level, rows):
        return file(level)(rows.reshape(len(rows), -1)).abstain

    def confidence(rows):
        return predictor.predict(rows).probability.max(axis=1)

    cuts = np.unique(confidence(ordinary))[::-1]
    return (
        at_exact_share(by_file, len(thresholds), ordinary),
        at_exact_share(lambda level, rows: confidence(rows) < cuts[level], len(cuts), ordinary),
    )


def measure(name, seed, data, runs):
    """One build's figures, each with its format, and both rules' shares of each odd kind."""
    run, cost, x, y = built(name, seed, data, runs)
    predictor = Predictor(run.path / "model")
    original = Original(without_last(path := data / "mlperf_tiny" / FILES[name], 1))
    answer, graph = predictor.predict(x), stored_model(run.path / "model/c-int").graph
    both, wrong = rules(predictor, graph, x), answer.label != y
    random = np.random.default_rng(seed)
    some = x[random.permutation(len(x))[:CORRUPTED]]
    groups = (odd_sounds if name == "DS-CNN" else odd_images)(some, data, random)
    odd = {kind: rows.astype(np.float32) for each in groups for kind, rows in each.items()}
    shares = {kind: [rule(rows).mean() for rule in both] for kind, rows in odd.items()}
    usual, unlike = (np.mean([shares[kind] for kind in each], axis=0) for each in groups)
    caught = [rule(x[wrong]).sum() for rule in both]

    every, flat = np.concatenate([x, *odd.values()]), x.reshape(len(x), -1)
    same = predictor.predict(every).label == [original.in_litert(row).argmax() for row in every]
    exact = graph.codes(flat[:IN_MICRO], LOGITS)[0] == list(original.in_micro(x[:IN_MICRO]))
    spread = run.teacher.moments(flat[:SAMPLED], MEMBERS, seed=1)[1]
    in_litert = spread_in_litert(run.teacher.teacher_, path, x[:SAMPLED])
    said, ratios = answer.uncertainty[:SAMPLED], time_ratios(predictor, original, x)
    whole, alone = (device_cost(g, "cortex-m4", flat) for g in (graph, classifier_alone(graph)))
    figures = {
        "Ordinary inputs": f"{len(x):,}",
        "Of those, declined at the build's own threshold": f"{answer.abstain.mean():.1%}",
        "Foreign and corrupted inputs declined, mean": f"{usual[0]:.1%}",
        "The same by confidence alone": f"{usual[1]:.1%}",
        "Unlike faults declined, mean": f"{unlike[0]:.1%}",
        "Unlike faults by confidence alone": f"{unlike[1]:.1%}",
        "Ordinary errors": wrong.sum(),
        "Errors declined": f"{caught[0]:.1f}",
        "Errors declined by confidence alone": f"{caught[1]:.1f}",
        "Labels equal to the original's in LiteRT": f"{same.sum():,} of {len(same):,}",
        "Logits equal to TFLite Micro's": f"{exact.sum():,} of {exact.size:,}",
        "Fidelity of the model": f"{run.metrics['evaluation']['fidelity']:.3f}",
        "Fidelity of the int8 file in LiteRT": f"{fidelity(spread, said):.4f}",
        "The same, to the teacher in LiteRT": f"{fidelity(in_litert, said):.3f}",
        "Fidelity of the teacher itself in LiteRT": f"{fidelity(spread, in_litert):.3f}",
        "Added Cortex-M4 instructions": f"{whole.instructions / alone.instructions - 1:.1%}",
        "Added flash, kB": f"{(whole.flash_bytes - alone.flash_bytes) / 1000:.1f}",
        "Predictor against LiteRT": f"{ratios[0]:.2f}x",
        "The same, if LiteRT is given codes": f"{ratios[1]:.2f}x",
        "Build, s of CPU time": f"{cost[0]:.0f}" if cost else "built before",
        "Build, GB": f"{cost[1]:.1f}" if cost else "built before",
    }
    return figures, shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--models", default=",".join(FILES))
    parser.add_argument("--seeds", default="1")
    given = parser.parse_args()
    seeds = [int(seed) for seed in given.seeds.split(",")]
    for model in given.models.split(","):
        builds = [measure(model, seed, given.data, given.runs) for seed in seeds]
        figures, shares = zip(*builds, strict=True)
        rows = [[key, *(each[key] for each in figures)] for key in figures[0]]
        print_table([model, *(f"Seed {seed}" for seed in seeds)], rows)
        means = {kind: np.mean([each[kind] for each in shares], axis=0) for kind in shares[0]}
        rows = [[kind, f"{ours:.0%}", f"{plain:.0%}"] for kind, (ours, plain) in means.items()]
        print_table([f"{model}: declined", "By demur", "By confidence alone"], rows)
