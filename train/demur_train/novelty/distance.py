"""The novelty score as a learnt L1 distance from the centre of the predicted class.

    score = mean over j of ±|w_j · activations + b_j[class]| + c[class]

The directions `w_j` are those in which ordinary rows keep close to their class's centre and
outliers do not. A distance keeps rising away from the data, also where no outlier was drawn.
Two terms are subtracted, or the score could not peak in a gap between two clusters of one class.
"""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS, MARGINS, NOVELTY_SCORE, Graph
from demur_runtime.graph.operations import Dense, Margins, Operation
from demur_train.networks.curves import layer

LEADING_CLASS = "novelty_class"

# These were set by trial on seven tables with a class left out.
_STEPS = 1000
_LEARNING_RATE = 0.06
_REAL_WEIGHT = 4.0  # in the loss; the threshold lies in the real rows' tail
_SLOPE = 4.0  # the log-odds of an outlier, for each unit of the mean distance
_SUBTRACTED = 2
_NOISE = 0.15  # of the usual spread; it takes the weight off faint units, which exports then drop
# Of each input's own spread. With less, the score leans on exact relations between columns, which
# synthetic outliers break and a new class keeps.
_INPUT_NOISE = 0.3
_CUT_SHARE = 0.002  # of real rows, on which the linear term meets its ReLU's floor
_USUAL_DISTANCES = 2.0  # of its class, at which a window scores 0; from MotionSense's validation


def leading_class(graph: Graph) -> list[Operation]:
    """Operations that end in 1 for the top class, and in 0 for those a logit or more behind."""
    nodes: list[Operation] = []
    if MARGINS not in graph.shapes:
        nodes.append(Margins("novelty_margins", (LOGITS,)))
    margins, same = nodes[0].name if nodes else MARGINS, np.eye(graph.classes + 1, graph.classes)
    return [*nodes, layer(LEADING_CLASS, [margins], same, 1, relu=True)]


def trained_distance(
    sources: dict[str, int], width: int, real: Floats, outlying: Floats, random: np.random.Generator
) -> tuple[Dense, Dense]:
    """Two layers, with `width` units between them, that give the log-odds of an outlier.

    `sources` are names and widths, with any `INPUTS` first and any `LEADING_CLASS` last. `real`
    and `outlying` are equally many rows of their values.
    """
    from demur_train.novelty.training import fit_log_odds  # imports TensorFlow
    from demur_train.training.quiet_tensorflow import Tensor, tf

    real, outlying = (np.column_stack([each, np.ones(len(each))]) for each in (real, outlying))
    whitening, spread = _whitening(sources, real)
    blur, inputs = _NOISE * spread, slice(sources.get(INPUTS, 0))
    blur[inputs] = _INPUT_NOISE * real[:, inputs].std(axis=0)
    count, indicators = len(whitening), sources.get(LEADING_CLASS, 0) + 1
    signs = np.ones(width - 1, np.float32)
    signs[: min(_SUBTRACTED, (width - 1) // 3)] = -1

    def score(parameters: dict[str, Tensor], rows: Tensor) -> Tensor:
        terms = signs * tf.abs(rows @ parameters["directions"])
        distance = tf.reduce_mean(terms, axis=1, keepdims=True)
        return _SLOPE * (distance - 1) + rows[:, -indicators:] @ parameters["offsets"]

    def blurred(rows: Floats) -> Floats:
        noise = blur * random.standard_normal(rows.shape, np.float32)
        return np.asarray((rows + noise) @ whitening)

    start = random.normal(0, count**-0.5, (count, width - 1))
    found = fit_log_odds(
        score,
        {"directions": start, "offsets": np.zeros((indicators, 1))},
        blurred(real),
        blurred(outlying),
        random,
        steps=_STEPS,
        learning_rate=_LEARNING_RATE,
        real_weight=_REAL_WEIGHT,
    )
    offsets = whitening[:, -indicators:] @ found["offsets"][:, 0]
    return _layers(sources, whitening @ found["directions"], signs, offsets, real)


def plain_distance(
    sources: dict[str, int], width: int, real: Floats, random: np.random.Generator
) -> tuple[Dense, Dense]:
    """The same layers with no outliers to learn from: the directions are random and orthogonal.

    Each class is held to its own usual distance, or a new calm signal would hide within the spread
    of a lively class.
    """
    real = np.column_stack([real, np.ones(len(real))])
    whitening, _ = _whitening(sources, real)
    count = len(whitening) - sources.get(LEADING_CLASS, 0) - 1
    bases = np.linalg.qr(random.normal(size=(width // count + 1, count, count)))[0]
    directions = whitening[:, :count] @ np.hstack([*bases])[:, : width - 1]
    distances = np.abs(real @ directions).mean(axis=1)
    usual = np.linalg.lstsq(real[:, count:], distances, rcond=1e-3)[0]
    offsets = np.pad(-_SLOPE * _USUAL_DISTANCES * usual, (count, 0))
    offsets[-1] += _SLOPE
    return _layers(sources, directions, np.ones(width - 1), offsets, real)


def _layers(
    sources: dict[str, int], directions: Floats, signs: Floats, offsets: Floats, real: Floats
) -> tuple[Dense, Dense]:
    """`_SLOPE * (mean(signs * |x @ directions|) - 1) + x @ offsets`, where `x` ends in a 1."""
    # |z| = 2 relu(z) - z, and one more unit holds all the linear terms, lifted above zero.
    directions = directions * _SLOPE / len(signs)
    linear = offsets - directions @ signs
    floor = np.quantile(real @ linear, _CUT_SHARE)
    linear[-1] -= floor
    weights = np.column_stack([2 * directions, linear])
    terms = layer("novelty_terms", list(sources), weights[:-1], weights[-1], relu=True)
    return terms, layer(NOVELTY_SCORE, [terms.name], [*signs, 1], floor - _SLOPE)


def _whitening(sources: dict[str, int], rows: Floats) -> tuple[Floats, Floats]:
    """A matrix that whitens activations about their class's centre, and their usual spread there.

    It leaves the class and the column of ones as they are. The covariance is shrunk halfway to a
    sphere, since a faint direction is mostly rounding noise in an integer format.
    """
    widths = [width for name, width in sources.items() if name != LEADING_CLASS]
    values, indicators = np.split(rows, [sum(widths)], axis=1)
    totals = [each.sum() for each in np.split(values.var(axis=0), np.cumsum(widths)[:-1])]
    gains = np.repeat(np.maximum(totals, 1e-6) ** -0.5, widths)  # each source counts alike
    centres = np.linalg.lstsq(indicators, values, rcond=1e-3)[0]
    residuals = (values - indicators @ centres) * gains
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(rows))
    shrunk = variances + max(variances.mean(), 1e-6)
    scaling = gains[:, None] * axes / np.sqrt(shrunk * max(np.mean(variances / shrunk), 0.01))
    matrix = np.eye(rows.shape[1])
    matrix[:, : sum(widths)] = np.vstack([scaling, -centres @ scaling])
    return matrix, np.pad(variances.mean().clip(0) ** 0.5 / gains, (0, indicators.shape[1]))
