from contextlib import suppress

import flatbuffers
import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from scipy.special import softmax
from tflite_micro import runtime

import demur
import synthetic
from demur import DemurError
from demur.importing import limits
from demur.importing.tflite_model import read_tflite
from demur_export.c import integer as integer_c
from demur_runtime.graph import LOGITS, NOVELTY, Graph
from demur_train.networks.architecture import values_of
from demur_train.novelty import with_untrained_novelty
from demur_train.students.head_student import head_ends_of
from demur_train.students.kept_student import untrained_kept_head
from demur_train.training.quiet_tensorflow import tf

pytestmark = pytest.mark.filterwarnings("ignore")  # those of TensorFlow's converter

IMAGES = np.random.default_rng(0).uniform(0, 255, (300, 1, 1, 3)).astype("f")
IMAGES = IMAGES * np.random.default_rng(1).uniform(0.5, 1, (300, 10, 8, 3)).astype("f")


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    layers, start = keras.layers, keras.Input((10, 8, 3), batch_size=1)
    x = layers.Conv2D(8, 3, padding="same", activation="relu6")(layers.Rescaling(1 / 64, -2)(start))
    y = layers.LeakyReLU(0.1)(layers.DepthwiseConv2D(3, padding="same")(x))
    x = layers.BatchNormalization(beta_initializer="normal", gamma_initializer="he_normal")(x)
    x = layers.MaxPooling2D(2)(layers.ZeroPadding2D(1)(layers.ReLU()(x + y)))
    both = [layers.Conv2D(4, 1, activation=name)(x) for name in ("hard_swish", "relu")]
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(12, 2, 2)(layers.Concatenate()(both)))
    return keras.Model(
        start, layers.Dense(4, kernel_initializer=keras.initializers.RandomNormal(0, 2))(x)
    )


def converted(network, int8):
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in IMAGES[:50])
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


@pytest.fixture(scope="module")
def int8_file(network):
    return converted(network, int8=True)


def micro_logits(content, rows):
    scale, zero_point = Interpreter(model_content=content).get_input_details()[0]["quantization"]
    micro, logits = runtime.Interpreter.from_bytes(content, arena_size=1 << 18), []
    for row in (np.round(rows / scale) + zero_point).clip(-128, 127).astype(np.int8):
        micro.set_input(row[None], 0)
        micro.invoke()
        logits.append(micro.get_output(0)[0].copy())
    return np.array(logits)


def test_a_float_file_answers_as_keras_does(network):
    ours = demur.from_tflite(converted(network, int8=False)).predict_proba(IMAGES[:8])
    np.testing.assert_allclose(
        ours, keras.ops.softmax(network.predict(IMAGES[:8], 1, 0)), atol=1e-5
    )


def test_an_int8_file_has_the_logits_of_tflite_micro_bit_for_bit(int8_file):
    nodes = read_tflite(int8_file).checked_graph(alone=True).nodes
    rows = np.concatenate([IMAGES[:60], IMAGES[:20] * 3 - 200])
    ours = nodes[-1].result.codes(values_of(nodes, rows, LOGITS)[0])
    assert len(np.unique(ours)) > 50
    np.testing.assert_array_equal(ours, micro_logits(int8_file, rows))


def changed(content, change):
    model, builder = schema.ModelT.InitFromPackedBuf(content, 0), flatbuffers.Builder()
    change(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_what_cannot_be_imported_is_refused_with_the_cause(int8_file, monkeypatch):
    def with_floor(model):
        code = model.operatorCodes[model.subgraphs[0].operators[0].opcodeIndex]
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.FLOOR_DIV
        code.version = 1

    for given, message in [
        (int8_file[: len(int8_file) // 2], "not a whole TFLite model"),
        (b"", "not a whole TFLite model"),
        (changed(int8_file, with_floor), r"operator 1 \(FLOOR_DIV\) is not supported"),
        ("absent.tflite", "there is no file"),
    ]:
        with pytest.raises(DemurError, match=message):
            demur.from_tflite(given)
    with pytest.raises(DemurError, match=r"shape \(10, 8, 3\).*shape \(300, 8, 10, 3\)"):
        demur.from_tflite(int8_file).with_rows(IMAGES.swapaxes(1, 2))
    monkeypatch.setattr(limits, "MOST_MACS", 10_000)
    with pytest.raises(DemurError, match="limit of 10,000 multiply-adds"):
        demur.from_tflite(int8_file)


@synthetic.needs("cc")
def test_a_scale_on_which_litert_aborts_is_refused(int8_file):
    def with_a_tiny_scale(model):
        graph, codes = model.subgraphs[0], [each.builtinCode for each in model.operatorCodes]
        kinds = [codes[each.opcodeIndex] for each in graph.operators]
        addition = graph.operators[kinds.index(schema.BuiltinOperator.ADD)]
        graph.tensors[addition.outputs[0]].quantization.scale = np.float32([1e-20])

    with pytest.raises(DemurError, match="not a whole TFLite model"):
        demur.from_tflite(changed(int8_file, with_a_tiny_scale))


def test_a_damaged_file_imports_or_gives_a_message(int8_file):
    for seed in range(16):
        with suppress(DemurError):
            imported = demur.from_tflite(synthetic.damaged(int8_file, seed))
            assert imported.outputs == 4


def test_a_build_without_labels_keeps_the_logits_in_both_integer_formats(int8_file, tmp_path):
    (tmp_path / "m.tflite").write_bytes(int8_file)
    np.savez(tmp_path / "x.npz", x=IMAGES)
    short = {"student_rows": 6000, "student_epochs": 30}
    run = demur.build(
        tmp_path / "x.npz", None, tmp_path / "run", from_=tmp_path / "m.tflite", **short
    )
    figures = run.metrics["evaluation"]
    assert figures["model"]["accuracy"] is None
    assert figures["fidelity"] > 0.8
    page = (run.path / "report.html").read_text()
    assert "No labels" in page
    assert "fewer errors than confidence" not in page
    assert list(run.metrics["exports"]) == ["tflite-int8", "c-int"]

    rows = np.concatenate([IMAGES[:20], IMAGES[:10] * 3 - 200])
    expected = micro_logits(int8_file, rows)
    exported = (run.path / "model/model_int8.tflite").read_bytes()
    np.testing.assert_array_equal(micro_logits(exported, rows), expected)
    in_c = integer_c.load(run.path / "model/c-int")(rows.reshape(30, -1))
    scale = run.model.graph.quantizations[LOGITS].scale
    np.testing.assert_allclose(in_c.probability, softmax(expected * scale, axis=1), atol=1e-6)
    assert in_c.abstain[20:].mean() > 0.7 > 0.3 > in_c.abstain[:20].mean()
    with pytest.raises(DemurError, match="would change its answers"):
        run.export("onnx")
    assert list(run.export(members=3).metrics["members"]["exports"]) == ["c-int"]


@pytest.mark.parametrize(("last", "read"), [(16, 3 + 16 + 32 + 16), (64, 3 + 16 + 32)])
def test_novelty_leaves_a_wide_last_layer_to_the_laplace_head(last, read):
    layers = [keras.layers.Conv2D(n, 3, padding="same", activation="relu") for n in (16, 32, last)]
    layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4)]
    network = keras.Sequential([keras.Input(IMAGES.shape[1:]), *layers])
    fitted = demur.from_keras(network).with_rows(IMAGES / 255)
    teacher, encoding, random = fitted.teacher_, fitted.encoding_, np.random.default_rng(0)
    head = untrained_kept_head(teacher, head_ends_of(teacher), encoding, 0.1, random)
    graph = with_untrained_novelty(Graph(encoding, (*teacher.central_network, *head)), np.inf)
    first = next(node for node in graph.nodes_for(NOVELTY) if node.name == "novelty_1")
    assert first.weights.shape == (read, 32)
