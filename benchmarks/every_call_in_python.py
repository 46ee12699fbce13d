"""The inputs and the Python calls of every_call.py, which runs this in its working folder."""

import inspect
import json
import re
import statistics
import sys
import time
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import demur
from demur.cli import main as command_line
from demur_runtime import Predictor
from scaling import write_table

COLUMNS = 20
HOURS = 40
SWEEP = """data = "table.csv"
target = "label"
hidden = [[16], [32]]
epochs = 2
student_rows = 4000
student_epochs = 2
"""


def write_inputs(rows):
    table = pd.read_csv(write_table(Path("table.csv"), rows, COLUMNS))
    table[: rows // 10].to_csv("tenth.csv", index=False)
    stay, hour = np.divmod(np.arange(rows), HOURS)
    ward = table.drop(columns=["site", "label"]).assign(stay=stay, hour=hour)
    ward.assign(ill=1 * ((stay % 3 == 0) & (hour > 30))).to_csv("ward.csv", index=False)
    Path("sweep.toml").write_text(SWEEP)


# What the calls are given. None of it is timed.
table = cache(lambda: pd.read_csv("table.csv"))
X = cache(lambda: table().drop(columns="label"))
tenth = cache(lambda: X()[: len(X()) // 10])
run = cache(lambda: demur.open_run("run"))
cart = cache(lambda: demur.open_run("cart").model)
predictor = cache(lambda backend="auto": Predictor("run/model", backend))
features = cache(lambda: predictor().encode(X()))
why = cache(lambda: demur.explain(run().teacher, tenth()))


def hidden_units():
    """Of an imported network, which grows with the table."""
    return int(3 * len(X()) ** 0.5)


def keras_network():
    import tf_keras as keras

    layers, units = keras.layers, hidden_units()
    stack = [layers.Dense(units, "relu"), layers.Dropout(0.2), layers.Dense(units, "relu")]
    return keras.Sequential([keras.Input([COLUMNS]), *stack, layers.Dense(2, "softmax")])


def onnx_networks():
    from onnx import numpy_helper, parser

    text = f"""<ir_version: 8, opset_import: ["": 15]>
    network (float[N, {COLUMNS}] x) => (float[N, 2] p) {{
        a = MatMul(x, first) h = Relu(a) z = MatMul(h, second) p = Softmax(z)
    }}"""
    random, units = np.random.default_rng(0), hidden_units()
    for _ in range(5):
        model = parser.parse_model(text)
        for name, shape in (("first", (COLUMNS, units)), ("second", (units, 2))):
            weights = random.normal(0, 0.1, shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(weights, name))
        yield model


def sampler(rows, n, seed):
    return np.random.default_rng(seed).dirichlet([1, 1], (n, len(rows)))


def members_predictor():
    run().model.members(10).export("members", "onnx")
    return Predictor("members")


def on(owner, method, *arguments, **keywords):
    """A method's call. The owner and the arguments are functions that give them."""
    return lambda: partial(getattr(owner(), method), *(each() for each in arguments), **keywords)


def opened_whole():
    opened = demur.open_run("run")
    return opened.teacher, opened.model, opened.metrics


def saved_teacher():
    run().teacher.save(Path("teacher"))
    return Path("teacher")


def package():
    return demur


def teacher():
    return run().teacher


def model():
    return run().model


def labels():
    return table().label


def one_dict():
    return X().iloc[0].to_dict()


# For each name, a function that prepares the call.
CALLS = {
    "open_run": lambda: opened_whole,
    "Run.figures": on(run, "figures"),
    "BayesianClassifier.fit, with TensorFlow's import": on(
        demur.BayesianClassifier, "fit", X, labels
    ),
    **{
        f"BayesianClassifier.{name}": on(teacher, name, X)
        for name in ("features", "predict", "predict_proba", "sample_proba")
    },
    "BayesianClassifier.moments, a tenth of the rows": on(teacher, "moments", tenth),
    "BayesianClassifier.entropy_parts, a tenth of the rows": on(teacher, "entropy_parts", tenth),
    "BayesianClassifier.save": on(teacher, "save", lambda: Path("teacher")),
    "BayesianClassifier.load": on(teacher, "load", saved_teacher),
    "distill": on(package, "distill", teacher, X),
    "Model.predict": on(model, "predict", X),
    "Model.members": on(model, "members", n=100),
    "Model.export, float formats": on(model, "export", out="exported", to="onnx,tflite,c"),
    "Model.rules": on(cart, "rules"),
    "explain_student": on(package, "explain_student", cart, X),
    "explain, a tenth of the rows": on(package, "explain", teacher, tenth),
    **{f"Explanation.{name}": on(why, name, row=0) for name in ("behind_answer", "behind_doubt")},
    **{
        f"Explanation.{name}": on(why, name)
        for name in ("ranking", "first_layer", "plot_row", "plot_ranking", "plot_first_layer")
    },
    "Explanation.plot_column": on(why, "plot_column", name="x0"),
    "from_keras": on(package, "from_keras", keras_network),
    "from_onnx": on(package, "from_onnx", lambda: [*onnx_networks()]),
    "from_sampler": on(package, "from_sampler", lambda: sampler),
    "Predictor": lambda: partial(Predictor, "run/model"),
    "Predictor.encode": on(predictor, "encode", X),
    "Predictor.predict, a data frame": on(predictor, "predict", X),
    "Predictor.predict, one dict": on(predictor, "predict", one_dict),
    "Predictor.predict, one row": on(predictor, "predict", lambda: features()[0]),
    **{
        f"Predictor.predict, features in {name}": on(partial(predictor, name), "predict", features)
        for name in ("c", "tflite", "onnx", "numpy")
    },
    "Predictor.member_probabilities": on(members_predictor, "member_probabilities", features),
    "Answer.reason": lambda: lambda: predictor().predict(features()).reason,
}


def public_names():
    """Commands, and the functions and documented methods of the package."""
    names = [f"demur {name}" for name in command_line.commands]
    public = {name: getattr(demur, name) for name in demur.__all__} | {"Predictor": Predictor}
    for name, thing in public.items():
        if inspect.isfunction(thing):
            names.append(name)
        elif inspect.isclass(thing):
            methods = (n for n, each in vars(thing).items() if callable(each) and each.__doc__)
            names += [f"{name}.{method}" for method in methods if not method.startswith("_")]
    return names


def gigabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def measured(call):
    """The median seconds of as many calls as fit in a moment, and the peak memory they add."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = gigabytes("VmRSS"), []
    while sum(seconds) < (2 if len(seconds) < 3 else 0.3) and len(seconds) < 9:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median_low(seconds), max(gigabytes("VmHWM") - before, 0)


def answer(task, *arguments):
    if task == "inputs":
        return write_inputs(int(arguments[0]))
    if task == "list":
        timed = {name.split(",")[0] for name in CALLS} | {"BayesianClassifier.fit_rows"}  # in fit
        return {"calls": [*CALLS], "others": [n for n in public_names() if n not in timed]}
    public_names()  # loads the package, so that no call pays for that
    return {name: measured(CALLS[name]()) for name in arguments}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = answer(*sys.argv[1:])
    print(json.dumps(found))
