"""Times the model on this machine, on one thread, beside sampling, stock runtimes and emlearn.

python benchmarks/host_speed.py DATA_FOLDER [--runs DIR] [--plot docs/fidelity-latency.png]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

import host_rivals
from built_runs import TABLES, built
from demur.evaluation.latency import one_row_timer
from demur_runtime import Predictor
from demur_runtime.backends.native import NativeBackend
from demur_train.teachers.teacher import members_graph
from measuring import print_table

STOCK = {"LiteRT": host_rivals.litert, "ONNX Runtime": host_rivals.onnx_runtime}
INTEGER = {"tflite-int8": "model_int8.tflite", "tflite-int16": "model_int16.tflite"}
BATCH = 4096
BLOCKS = (64, 256, BATCH)  # a stock runtime takes a batch in whichever of these suits it best
FRAME_ROWS = 1_000_000
FRAME_CELLS = 70_000_000  # a wide table gets fewer rows
ROUNDS = 7
SECONDS_A_TURN = 0.03
CLOCK = time.process_time  # leaves out the time that other programs take


def over(call, arguments, rows=1):
    """A timer: seconds a row, over arguments that it takes in turn, as many as fit in a turn."""
    arguments = list(arguments)
    groups = [arguments[start : start + 32] for start in range(0, len(arguments), 32)]

    def turn():
        call(arguments[0])
        seconds, deadline = [], CLOCK() + SECONDS_A_TURN
        while CLOCK() < deadline:
            groups.append(group := groups.pop(0))
            start = CLOCK()
            for argument in group:
                call(argument)
            seconds.append((CLOCK() - start) / len(group) / rows)
        return seconds

    return turn


def microseconds(timers, rounds=ROUNDS):
    """Timers take turns. Each gets the median of its best turn, the least disturbed one."""
    turns = [{name: np.median(timer()) for name, timer in timers.items()} for _ in range(rounds)]
    return {name: 1e6 * min(turn[name] for turn in turns) for name in timers}


def reading(predictor):
    def call(rows):
        answer = predictor.predict(rows)
        return answer.label, answer.probability, answer.uncertainty, answer.abstain

    return call


def frame_of(schema, features):
    def cells(column, values):
        if not column.categories:
            return values.astype(float)
        return pd.Categorical.from_codes(
            np.nan_to_num(values, nan=-1).astype(int), column.categories
        )

    pairs = zip(schema.columns, features.T, strict=True)
    return pd.DataFrame({column.name: cells(column, values) for column, values in pairs})


def measure(run):
    """Microseconds a row, by (what is timed, variant)."""
    graph = run.model.graph
    rows = np.resize(run.split.test.features, (BATCH, graph.encoding.columns))
    counts = map(int, run.metrics["evaluation"]["monte_carlo_fidelity"])
    members = {n: members_graph(run.teacher.teacher_, graph.encoding, n, 0) for n in counts}
    predictor = Predictor(run.path / "model", "c")
    predict = reading(predictor)
    timers = {
        ("call", ""): over(predict, rows),
        ("dict", ""): over(predict, frame_of(predictor.schema, rows[:1024]).to_dict("records")),
        ("batch", ""): over(predict, [rows], BATCH),
        ("c", ""): one_row_timer(NativeBackend(graph), rows),
    }
    timers |= {("c members", n): one_row_timer(NativeBackend(m), rows) for n, m in members.items()}
    timers["emlearn", ""] = host_rivals.emlearn_timer(graph, rows)
    for name, runtime in STOCK.items():
        call_for = runtime(graph)
        timers["stock", name] = over(call_for(1), rows[:, None])
        timers["stock members", name] = over(runtime(members[100])(1), rows[:, None])
        for size in BLOCKS:
            blocks = np.split(rows, BATCH // size)
            timers["stock batch", name, size] = over(call_for(size), blocks, size)
    for backend, file in INTEGER.items():
        if (run.path / "model" / file).exists():
            timers[backend, ""] = over(
                reading(Predictor(run.path / "model", backend)), [rows], BATCH
            )
    return microseconds(timers) | measure_frames(predictor, rows)


def measure_frames(predictor, rows):
    many = np.resize(rows, (min(FRAME_ROWS, FRAME_CELLS // rows.shape[1]), rows.shape[1]))
    frame = frame_of(predictor.schema, many)
    text = [column.name for column in predictor.schema.columns if column.categories]
    tables = {("alone", ""): many} | {
        ("frame", dtype): frame.astype(dict.fromkeys(text, dtype))
        for dtype in ("category", "string", "object")[: 3 if text else 1]
    }
    predict = reading(predictor)

    def timer(table):
        def turn():
            start = CLOCK()
            predict(table)
            return [(CLOCK() - start) / len(table)]

        return turn

    return microseconds({name: timer(table) for name, table in tables.items()}, rounds=3)


def rounded(value):
    return f"{value:.{2 if value < 1 else 1 if value < 20 else 0}f}"


def figures(times):
    def fastest(kind):
        return min(value for key, value in times.items() if key[0] == kind)

    call, batch, inside, alone = map(fastest, ("call", "batch", "c", "alone"))
    slowest_frame = max(value for key, value in times.items() if key[0] == "frame")
    found = {
        "One row through `Predictor.predict`, µs": call,
        "… times faster than 100 members in a stock runtime": fastest("stock members") / call,
        "… times faster than the same model in a stock runtime": fastest("stock") / call,
        "One row inside C, µs": inside,
        "… times faster than 100 members in the same C": times["c members", 100] / inside,
        "… times faster than emlearn's classifier alone": fastest("emlearn") / inside,
        "A row in batches of 4,096, µs": batch,
        "… times faster than the same batches in a stock runtime": fastest("stock batch") / batch,
        **{
            f"A row of `{name}` in those batches, µs": times[name, ""]
            for name in INTEGER
            if (name, "") in times
        },
        "One dict through `Predictor.predict`, µs": fastest("dict"),
        "A data frame, times slower than its features alone": slowest_frame / alone,
    }
    return {name: rounded(value) for name, value in found.items()}


def plot(runs, times, path):
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for axes, (name, run) in zip(panels, runs.items(), strict=True):
        quality = run.metrics["evaluation"]
        sampled = {
            n: (times[name]["c members", int(n)], fidelity)
            for n, fidelity in quality["monte_carlo_fidelity"].items()
        }
        axes.plot(
            *zip(*sampled.values(), strict=True),
            "o-",
            color="#777",
            label="Monte Carlo, by members",
        )
        for n, point in sampled.items():
            axes.annotate(n, point, (5, -10), textcoords="offset points", color="#555", size=9)
        axes.plot(times[name]["c", ""], quality["fidelity"], "D", color="#0b62c4", label="demur")
        axes.set(title=name, xscale="log", xlabel="One row inside C, µs")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(x=0.14, y=0.1)
        axes.grid(color="#eee")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Fidelity (R²)")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keeps the runs, and builds only what is absent")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--plot", type=Path, help="draws fidelity against latency into this file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        runs = {name: built(name, arguments.data, folder, INTEGER) for name in arguments.only}
        times = {name: measure(run) for name, run in runs.items()}
        if arguments.plot:
            plot(runs, times, arguments.plot)
    columns = [figures(each) for each in times.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    print_table(["Figure", *runs], rows)


if __name__ == "__main__":
    main()
