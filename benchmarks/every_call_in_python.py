"""The Python calls of every_call.py, which runs this in its working folder."""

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
from every_call_inputs import COLUMNS

# What the calls are given. None of it is timed.
table = cache(lambda: pd.read_csv("table.csv"))
X = cache(lambda: table().drop(columns="label"))
tenth = cache(lambda: X()[: len(X()) // 10])
run = cache(lambda: demur.open_run("table"))
cart = cache(lambda: demur.open_run("cart").model)
predictor = cache(lambda backend="auto": Predictor("table/model", backend))
features = cache(lambda: predictor().encode(X()))
regression = cache(lambda: demur.open_run("values"))
values = cache(lambda: pd.read_csv("values.csv").value)
readings = cache(lambda: pd.read_csv("log.csv", nrows=len(X()))[[*"xyz"]].to_numpy(np.float32))
windows = cache(lambda: np.load("windows.npz")["x"])
imported = cache(lambda: Predictor("imported/model"))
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


def sklearn_network():
    from sklearn.neural_network import MLPClassifier

    rows = np.random.default_rng(0).normal(size=(8, COLUMNS))
    return MLPClassifier([hidden_units()] * 2).partial_fit(rows, [0, 1] * 4, classes=[0, 1])


def pushing():
    stream, rows = Predictor("log/model").stream(), readings()
    return lambda: [stream.push(reading) for reading in rows]


def updating():
    monitor, rows = predictor().monitor(), features()[: len(X()) // 10]
    return lambda: [monitor.update(row) for row in rows]


def sampler(rows, n, seed):
    return np.random.default_rng(seed).dirichlet([1, 1], (n, len(rows)))


def members_predictor():
    run().model.members(10).export("members", "onnx")
    return Predictor("members")


def on(owner, method, *arguments, **keywords):
    """A method's call. The owner and the arguments are functions that give them."""
    return lambda: partial(getattr(owner(), method), *(each() for each in arguments), **keywords)


def opened_whole():
    opened = demur.open_run("table")
    return opened.teacher, opened.model, opened.metrics


def saved_teacher():
    run().teacher.save(Path("teacher"))
    return Path("teacher")


def package():
    return demur


def teacher():
    return run().teacher


def regressor():
    return regression().teacher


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
        partial(demur.BayesianClassifier, epochs=2), "fit", X, labels
    ),
    "BayesianRegressor.fit": on(partial(demur.BayesianRegressor, epochs=2), "fit", X, values),
    **{
        f"BayesianRegressor.{name}, a tenth of the rows": on(regressor, name, tenth)
        for name in ("predict", "sample", "moments", "noise")
    },
    "BayesianClassifier.features": on(teacher, "features", X),
    **{
        f"BayesianClassifier.{name}, a tenth of the rows": on(teacher, name, tenth)
        for name in ("predict", "predict_proba", "sample_proba", "moments", "entropy_parts")
    },
    "BayesianClassifier.save": on(teacher, "save", lambda: Path("teacher")),
    "BayesianClassifier.load": on(teacher, "load", saved_teacher),
    "distill": on(package, "distill", teacher, X, student_rows=2000, student_epochs=2),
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
    "from_tflite": on(package, "from_tflite", lambda: "network.tflite"),
    "from_sklearn": on(package, "from_sklearn", sklearn_network),
    "from_sampler": on(package, "from_sampler", lambda: sampler),
    "Predictor": lambda: partial(Predictor, "table/model"),
    "Predictor.encode": on(predictor, "encode", X),
    "Predictor.predict, a data frame": on(predictor, "predict", X),
    "Predictor.predict, one dict": on(predictor, "predict", one_dict),
    "Predictor.predict, one row": on(predictor, "predict", lambda: features()[0]),
    **{
        f"Predictor.predict, features in {name}": on(partial(predictor, name), "predict", features)
        for name in ("c", "tflite", "onnx", "numpy")
    },
    "Predictor.member_probabilities": on(members_predictor, "member_probabilities", features),
    "Predictor.predict, an imported network's windows": on(imported, "predict", windows),
    "Predictor.stream": lambda: Predictor("log/model").stream,
    "Stream.push, once for each row": pushing,
    "Predictor.monitor": lambda: predictor().monitor,
    "Monitor.update, once for each tenth row": updating,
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
    """The median CPU seconds of as many calls as fit in a moment, and the peak memory they add."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = gigabytes("VmRSS"), []
    while sum(seconds) < (0.5 if len(seconds) < 3 else 0.1) and len(seconds) < 9:
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return statistics.median_low(seconds), max(gigabytes("VmHWM") - before, 0)


def answer(task, *arguments):
    if task == "list":
        timed = {name.split(",")[0] for name in CALLS} | {"BayesianClassifier.fit_rows"}  # in fit
        return {"calls": [*CALLS], "others": [n for n in public_names() if n not in timed]}
    public_names()  # loads the package, so that no call pays for that
    return {name: measured(CALLS[name]()) for name in arguments}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = answer(*sys.argv[1:])
    print(json.dumps(found))
