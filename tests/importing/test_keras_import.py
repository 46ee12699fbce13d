import json
import zipfile
from contextlib import suppress

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from scipy.special import expit, softmax

import synthetic
from demur import DemurError
from demur.importing import from_keras, load_network
from demur_train.training.quiet_tensorflow import tf, tfp

pytestmark = pytest.mark.filterwarnings("ignore")  # those of Keras and TensorFlow Probability

ROWS = (np.random.default_rng(0).normal(size=(12, 4)) * [1, 9, 0.1, 2] + [0, 50, 1, -3]).astype("f")
LIBRARIES = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf-keras"])


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def chained(k, *layers, shape=(4,)):
    """A Sequential model whose weights, batch statistics included, are none of them trivial."""
    model = k.Sequential([k.Input(shape), *layers])
    random = np.random.default_rng(len(layers))
    for weight in model.weights:
        if any(name in weight.name for name in ("gamma", "beta", "moving", "bias")):
            weight.assign(random.uniform(0.3, 1.3, weight.shape).astype("f"))
    return model


def normalization(k):
    return k.layers.Normalization(mean=ROWS.mean(axis=0), variance=ROWS.var(axis=0))


def plain(k, *hidden, outputs=3, activation="softmax"):
    layers = [k.layers.Dense(width, "relu") for width in hidden]
    return chained(k, normalization(k), *layers, k.layers.Dense(outputs, activation))


def functional(k, dropout_before, dropout_after, **keywords):
    start = k.Input((4,))
    hidden = k.layers.Dense(9, "relu")(dropout_before(normalization(k)(start), **keywords))
    return k.Model(start, k.layers.Dense(3, "softmax")(dropout_after(hidden)))


def assert_same_distribution(teacher, samples, rows=ROWS):
    mean, spread = teacher.moments(rows, 2000)
    assert samples.std(axis=0).mean() > 0.02
    np.testing.assert_allclose(mean, samples.mean(axis=0), atol=0.12 * spread.max())
    np.testing.assert_allclose(spread, samples.std(axis=0), atol=0.12 * spread.max())


def in_one_batch(call, draws=2000):
    return np.reshape(call(np.concatenate([ROWS] * draws)), (draws, len(ROWS), -1))


@LIBRARIES
def test_each_supported_layer_answers_as_in_keras(k):
    images = ROWS.reshape(-1, 2, 2)
    adapted = k.layers.Normalization()
    adapted.adapt(images)
    inner = k.Sequential([k.layers.Dense(5), k.layers.Activation("relu")])
    layers = [
        *(adapted, k.layers.Rescaling(0.5, 0.1), k.layers.Flatten()),
        *(k.layers.Dense(8, use_bias=False), k.layers.BatchNormalization(), k.layers.ReLU()),
        *(k.layers.BatchNormalization(center=False), k.layers.Dropout(0.5), inner),
        *(k.layers.Dense(6), k.layers.Dense(3), k.layers.Softmax()),
    ]
    first = chained(k, *layers, shape=(2, 2))
    second = chained(k, k.layers.Flatten(), normalization(k), k.layers.Dense(3), shape=(2, 2))
    expected = [np.asarray(first(images)), softmax(second(images), axis=1)]
    np.testing.assert_allclose(
        from_keras([first, second]).sample_proba(images, 2), expected, 0, 1e-5
    )


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_is_the_second_of_two_classes(activation):
    models = [plain(keras, width, outputs=1, activation=activation) for width in (7, 5)]
    outputs = np.array([model(ROWS) for model in models])[..., 0]
    samples = from_keras(models, classes=["no", "yes"]).sample_proba(ROWS, 2)
    np.testing.assert_allclose(samples[..., 1], outputs if activation else expit(outputs), 0, 1e-5)


@LIBRARIES
def test_dropout_that_is_off_in_prediction_is_switched_on(k):
    model = functional(k, k.layers.Dropout(0.2), k.layers.Dropout(0.5))
    assert_same_distribution(from_keras(model), in_one_batch(lambda x: model(x, training=True)))


@LIBRARIES
@pytest.mark.parametrize("by", ["keyword", "subclass"])
def test_a_model_that_drops_in_prediction_keeps_its_other_dropout_off(k, by):
    class Always(k.layers.Dropout):
        def call(self, inputs):
            return super().call(inputs, training=True)

    reference = model = functional(k, Always(0.2), k.layers.Dropout(0.8))
    if by == "keyword":
        model = functional(k, k.layers.Dropout(0.2), k.layers.Dropout(0.8), training=True)
        model.set_weights(reference.get_weights())
    assert_same_distribution(from_keras(model), in_one_batch(reference))


def test_importing_leaves_the_models_batch_statistics_as_they_were():
    layers = keras.layers
    model = functional(keras, layers.Dropout(0.2), layers.BatchNormalization(), training=True)
    before = model.get_weights()
    from_keras(model)
    np.testing.assert_equal(model.get_weights(), before)


def variational(distribution, size=lambda n: 2 * n, **options):
    def posterior(kernel, bias, dtype):
        start = tf_keras.initializers.RandomNormal(0, 0.3, seed=1)
        variable = tfp.layers.VariableLayer(size(kernel + bias), dtype=dtype, initializer=start)
        return tf_keras.Sequential([variable, distribution(kernel + bias)])

    def prior(kernel, bias, dtype):
        return lambda _: tfp.distributions.MultivariateNormalDiag(tf.zeros(kernel + bias))

    return tfp.layers.DenseVariational(3, posterior, prior, **options)


def mean_field(kind):
    return lambda n: tfp.layers.DistributionLambda(
        lambda t: tfp.distributions.Independent(kind(t[:n], 0.3 * tf.nn.softplus(t[n:])), 1)
    )


def wide_posterior():
    start = tf_keras.initializers.Constant(-1.5)
    return tfp.layers.default_mean_field_normal_fn(untransformed_scale_initializer=start)


VARIATIONAL = {
    "mean field": lambda: variational(mean_field(tfp.distributions.Normal), activation="relu"),
    "full covariance": lambda: variational(
        tfp.layers.MultivariateNormalTriL,
        tfp.layers.MultivariateNormalTriL.params_size,
        use_bias=False,
    ),
    "flipout": lambda: tfp.layers.DenseFlipout(3, "relu", kernel_posterior_fn=wide_posterior()),
    "reparameterization": lambda: tfp.layers.DenseReparameterization(
        3, kernel_posterior_fn=wide_posterior(), bias_posterior_fn=wide_posterior()
    ),
}


@pytest.mark.parametrize("kind", VARIATIONAL)
def test_a_variational_layer_samples_as_in_tensorflow_probability(kind):
    tf_keras.utils.set_random_seed(0)
    k = tf_keras
    layers = [VARIATIONAL[kind](), k.layers.BatchNormalization(), k.layers.Dense(3, "softmax")]
    model = k.Sequential([k.Input((4,)), normalization(k), *layers])
    samples = tf.function(lambda: tf.map_fn(lambda _: model(ROWS), tf.zeros(2000)), autograph=False)
    assert_same_distribution(from_keras(model).with_rows(ROWS), samples().numpy())


def test_a_posterior_that_is_not_normal_is_refused():
    layer = variational(mean_field(tfp.distributions.Laplace), name="odd")
    with pytest.raises(DemurError, match=r'"odd" \(DenseVariational\) has a posterior that is not'):
        from_keras(tf_keras.Sequential([tf_keras.Input((4,)), layer]))


class Doubling(keras.layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: keras.layers.LayerNormalization(name="odd"), r"\(LayerNormalization\) is not"),
        (lambda: Doubling(4, name="odd"), r"\(Doubling\) is not supported"),
        (lambda: keras.layers.Dense(4, "selu", name="odd"), "has the activation selu"),
        (lambda: keras.layers.ReLU(threshold=1, name="odd"), "threshold"),
        (lambda: keras.layers.Dropout(0.5, noise_shape=(1, 1), name="odd"), "noise_shape"),
    ],
)
def test_an_unsupported_layer_is_refused_by_name(layer, message):
    model = chained(keras, layer(), keras.layers.Dropout(0.5), keras.layers.Dense(3))
    with pytest.raises(DemurError, match=f'layer "odd" .*{message}'):
        from_keras(model)


def branching(k):
    """Images through every kind of layer, with a residual sum, a gate and a concatenation."""
    layers, start = k.layers, k.Input((9, 8, 3))
    x = layers.Conv2D(6, 3, padding="same")((start - np.float32([1, 2, 3])) / 2.0)
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    y = layers.DepthwiseConv2D(3, padding="same", activation="swish")(x)
    gate = layers.Dense(6, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.PReLU(k.initializers.RandomUniform())(
        layers.Add()([x, layers.Multiply()([y, gate])])
    )
    left = layers.SeparableConv2D(4, 3, 2, depth_multiplier=2, activation="gelu")(x)
    right = layers.AveragePooling2D(3, 2)(layers.LeakyReLU(0.1)(x))
    x = layers.ZeroPadding2D(((1, 0), (0, 2)))(layers.Concatenate()([left, right]))
    x = layers.Reshape((-1, 10))(layers.MaxPooling2D(2, padding="same")(x))
    x = layers.Conv1D(5, 2, padding="causal", dilation_rate=2, activation="tanh")(x)
    x = layers.Flatten()(layers.Permute((2, 1))(x))
    return k.Model(start, {"kind": layers.Dense(4, "softmax")(x)})


@LIBRARIES
def test_a_branching_convolutional_model_answers_as_in_keras(k, tmp_path):
    model, images = branching(k), np.random.default_rng(0).normal(2, 3, (8, 9, 8, 3)).astype("f")
    model.save(path := str(tmp_path / ("m.keras" if k is keras else "m.h5")))
    for given in (model, path):
        ours = from_keras(given).predict_proba(images)
        np.testing.assert_allclose(ours, model(images)["kind"], atol=1e-5)


def test_spatial_dropout_drops_whole_channels_as_in_keras():
    layers = keras.layers
    body = [layers.Conv1D(6, 2, activation="relu"), layers.SpatialDropout1D(0.4)]
    tail = [layers.GlobalMaxPooling1D(), layers.Dense(3, "softmax")]
    model = chained(keras, normalization(keras), layers.Reshape((4, 1)), *body, *tail)
    assert_same_distribution(from_keras(model), in_one_batch(lambda x: model(x, training=True)))


def test_a_variational_convolution_before_a_distribution_keeps_its_noise():
    k = tf_keras
    k.utils.set_random_seed(0)
    conv = tfp.layers.Convolution1DFlipout(3, 2, kernel_posterior_fn=wide_posterior())
    layers = [k.layers.Reshape((4, 1)), conv, k.layers.Flatten(), k.layers.Dense(3)]
    logits = k.Sequential([k.Input((4,)), normalization(k), *layers])
    model = k.Sequential([k.Input((4,)), logits, tfp.layers.OneHotCategorical(3)])
    samples = tf.function(
        lambda: tf.map_fn(lambda _: logits(ROWS), tf.zeros(2000)), autograph=False
    )
    assert_same_distribution(from_keras(model), softmax(samples().numpy(), axis=-1))


def test_a_column_that_normalisation_found_constant_leaves_the_weights_small():
    rows = np.random.default_rng(0).normal(size=(60, 4)).astype("f")
    rows[:, 2] = 3.3
    scaling = keras.layers.Normalization(mean=[0, 0, 3.3, 0], variance=[1, 1, 0, 1])
    layers = keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.2)
    model = chained(keras, scaling, *layers, keras.layers.Dense(3, "softmax"))
    teacher = from_keras(model).with_rows(rows)
    network = teacher.teacher_.central_network
    assert np.abs(network[0].weights).max() < 10
    logits = network[1].apply(network[0].apply(teacher.encoding_.inputs(rows)))
    np.testing.assert_allclose(softmax(logits, axis=1), model(rows), atol=1e-5)


@LIBRARIES
def test_a_file_may_name_tensorflows_own_activations(k, tmp_path):
    model = chained(k, k.layers.Dense(5, tf.nn.relu), k.layers.Dense(3, tf.nn.softmax))
    model.save(path := str(tmp_path / "m.keras"))
    np.testing.assert_allclose(from_keras(path).predict_proba(ROWS), model(ROWS), atol=1e-5)


def test_networks_that_cannot_teach_are_refused():
    model = plain(keras, 5)
    for given, message in [
        ([model, model], "nothing stochastic"),
        ([model, plain(keras, 5, outputs=4)], "an ensemble needs the same"),
        (plain(keras, 5, activation="sigmoid"), "sigmoid to 3 outputs"),
        (keras.Sequential([keras.layers.Dense(2)]), "no input shape"),
        (object(), "not a Sequential or functional"),
        ([], "empty"),
    ]:
        with pytest.raises(DemurError, match=message):
            from_keras(given)


def test_an_import_that_answers_otherwise_than_the_original_is_refused():
    def relu(x):  # in name only
        return keras.ops.tanh(x)

    model = chained(
        keras, keras.layers.Dense(6, relu), keras.layers.Dropout(0.5), keras.layers.Dense(3)
    )
    with pytest.raises(DemurError, match="answers differ from the original's"):
        from_keras(model)


def test_an_import_that_samples_otherwise_than_the_original_is_refused():
    class Heavier(keras.layers.Dropout):
        def call(self, inputs):
            return keras.random.dropout(inputs, 0.7, seed=self.seed_generator)

    with pytest.raises(DemurError, match="samples differ from the original's"):
        from_keras(functional(keras, Heavier(0.1), keras.layers.Identity()))


@LIBRARIES
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_saved_model_imports_as_the_one_in_memory(k, suffix, tmp_path):
    adapted = k.layers.Normalization()
    adapted.adapt(ROWS)
    inner = functional(k, k.layers.Dropout(0.2), k.layers.Dropout(0.8), training=True)
    layers = [adapted, k.layers.Dense(4), k.layers.BatchNormalization(), k.layers.ReLU(), inner]
    model = chained(k, *layers)
    model.compile("adam", "categorical_crossentropy")
    for each in (model, inner):
        each.save(str(path := tmp_path / f"network{suffix}"))
        samples = load_network(path).sample_proba(ROWS, 5)
        np.testing.assert_allclose(samples, from_keras(each).sample_proba(ROWS, 5), atol=1e-6)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_with_a_lambda_layer_is_refused_without_running_it(suffix, tmp_path):
    trace = str(tmp_path / "ran")
    layer = keras.layers.Lambda(lambda x: (open(trace, "w").close(), x)[1], name="own")  # noqa: PTH123
    chained(keras, layer, keras.layers.Dropout(0.5), keras.layers.Dense(3)).save(
        tmp_path / f"m{suffix}"
    )
    (tmp_path / "ran").unlink()
    with pytest.raises(DemurError, match=r'"own" \(Lambda\)'):
        load_network(tmp_path / f"m{suffix}")
    assert not (tmp_path / "ran").exists()


def test_a_file_is_not_asked_which_modules_to_import(tmp_path):
    model = functional(keras, keras.layers.Dropout(0.2), keras.layers.Identity())
    model.save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    last = config["config"]["layers"][-1]
    last["module"] = last["config"]["kernel_initializer"]["module"] = "no_such_module"
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        for name, content in (files | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    loaded = load_network(tmp_path / "m.keras")
    np.testing.assert_allclose(loaded.predict_proba(ROWS), from_keras(model).predict_proba(ROWS))


def test_files_that_hold_no_whole_model_are_refused(tmp_path):
    model = plain(keras, 5)
    model.save_weights(tmp_path / "only.weights.h5")
    model.save(tmp_path / "linked.h5")
    with h5py.File(tmp_path / "linked.h5", "a") as file:
        file["more"] = h5py.ExternalLink(tmp_path / "only.weights.h5", "/")
    (tmp_path / "text.keras").write_text("hello")
    for name, message in {
        "only.weights.h5": "not a whole Keras model",
        "linked.h5": "link to other places",
        "text.keras": "not a whole Keras model",
        "absent.keras": "there is no file",
        "model.pt": r"give a \.tflite, \.keras, \.h5 or \.onnx file",
    }.items():
        with pytest.raises(DemurError, match=message):
            load_network(tmp_path / name)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('["first", 0, 0', '["first", 1, 0', 'no layer gives "second" its input'),
        ('["first", 0, 0', '["second", 0, 0', 'no layer gives "second" its input'),
        ('"units": 5', '"units": 500000000', "limit of 10,000,000 weights"),
    ],
)
def test_a_configuration_on_which_keras_would_not_end_is_refused(tmp_path, right, wrong, message):
    start, dense = tf_keras.Input((4,)), tf_keras.layers.Dense
    model = tf_keras.Model(start, dense(3, name="second")(dense(5, name="first")(start)))
    model.save(path := str(tmp_path / "m.h5"))
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(right, wrong)
    with pytest.raises(DemurError, match=message):
        load_network(path)


def test_a_damaged_h5_file_imports_or_gives_a_message(tmp_path):
    plain(tf_keras, 5).save(str(path := tmp_path / "m.h5"))
    content = path.read_bytes()
    for seed in range(6):
        path.write_bytes(synthetic.damaged(content[:2000], seed) + content[2000:])
        with suppress(DemurError):
            assert load_network(path).outputs == 3


def test_a_file_of_too_many_layers_is_refused_before_keras_builds_them(tmp_path):
    tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.ReLU()]).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"] += config["config"]["layers"][-1:] * 2000
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(DemurError, match="limit of 2,000 layers"):
        load_network(tmp_path / "m.h5")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (b"6000000000", "limit of 10,000,000 weights"),
        (b"462", "do not fit|incompatible with the layer"),  # older Keras names the cause itself
    ],
)
def test_an_archive_with_a_huge_input_is_refused_with_the_cause(tmp_path, inputs, message):
    layers = [keras.Input((77, 6)), keras.layers.Flatten(), keras.layers.Dense(3)]
    keras.Sequential(layers).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as old:
        files = {name: old.read(name) for name in old.namelist()}
    files["config.json"] = files["config.json"].replace(b" 77,", b" 1000000000,")
    files["config.json"] = files["config.json"].replace(b" 462]", b" " + inputs + b"]")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as new:
        for name, content in files.items():
            new.writestr(name, content)
    with pytest.raises(DemurError, match=message):
        load_network(tmp_path / "m.keras")
