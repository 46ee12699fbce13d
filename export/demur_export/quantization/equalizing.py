"""Float-to-float passes that move a graph's values to where codes hold them best.

A TFLite tensor has one scale for all its channels. So each channel is scaled to fill that, and the
layers that read it undo the scaling in their weights.
"""

from dataclasses import replace

import numpy as np

from demur_export.quantization.expanding import place_of, readers_of
from demur_export.quantization.ranges import HEADROOM, LEAST_REACH
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, LOGITS, NOVELTY, SCORES, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.quantization import Quantization

FEWEST_ALIKE = 32  # columns; with fewer, sharing their constants saves under a kilobyte
UNIT_RANGE = 6.0  # of an equalised ReLU. It is that of ReLU6, which bands are made of.

_INPUT_RANGE = 8  # input codes span -8 to 8, so a flag of 1 is about as large as a usual number
_LEAST_INPUT_REACH = 2.0  # in standard deviations
_LEAST_SHARE = 1 / 16  # of the range of 16-bit codes, which leaves a channel 9 bits or more
# On held-out rows of five public tables these two cost int8 almost no accuracy, and leave far fewer
# shifted rows saturated than if each unit filled its range.
_FAINTEST = 0.5  # of a layer's mean peak: the least range, as a quiet unit may fire on new rows
_SHARE_POWER = {8: 0.5, 16: 1.0}
_BAND_RATIO = 4.0  # with more, the next layer's weights for the finest band grow too coarse
_KEEP_CHANNELS = (op.Pool, op.GlobalAveragePool, op.GlobalMaxPool)

Values = dict[str, Floats]
Reading = tuple[op.Layer | op.Trees, str]  # an operation, and which of its sources


def with_nodes(graph: Graph, *changed: op.Operation) -> Graph:
    """The graph with these operations in place of those of the same names."""
    by_name = {node.name: node for node in changed}
    return replace(graph, nodes=tuple(by_name.get(node.name, node) for node in graph.nodes))


def peaks_of(value: Floats, members: bool = False) -> Floats:
    """Each channel's largest size, for each member if `members`."""
    return np.asarray(np.abs(value).max(axis=tuple(range(members, value.ndim - 1))))


def with_centered_logits(graph: Graph, values: Values) -> Graph:
    """Shift each row's logits, which changes no margin, so that the top two lie about zero."""
    (layer,) = (node for node in graph.nodes if node.name == LOGITS)
    assert isinstance(layer, op.Dense)
    weights = layer.weights - layer.weights.mean(axis=1, keepdims=True)
    bias = layer.bias - layer.bias.mean()
    if len(bias) > 2:
        given = np.concatenate([values[source] for source in layer.sources], axis=1)
        middle = np.sort(given @ weights + bias)[:, -2:].mean(axis=1, keepdims=True)
        centered = given - given.mean(axis=0)
        covariance = centered.T @ centered
        ridge = np.eye(len(covariance)) * (0.01 * covariance.diagonal().mean() + 1e-9)
        shift = np.linalg.solve(covariance + ridge, centered.T @ middle)
        weights, bias = weights - shift, bias + given.mean(axis=0) @ shift - middle.mean()
    return with_nodes(graph, replace(layer, weights=weights, bias=bias))


def with_bands(graph: Graph, values: Values, bands: int) -> Graph:
    """Cut each dense ReLU into bands that add up to it, each with a code of its own.

    The lowest band has the finest steps, so rare large values leave the usual ones their precision.
    """
    for name in [node.name for node in graph.nodes if _is_float_relu(node)]:
        nodes = {node.name: node for node in graph.nodes}
        layer, readers = nodes[name], readers_of(graph, name)
        is_port = name in (SCORES, ABSTENTION_SCORE, NOVELTY)
        if is_port or not all(isinstance(node, op.Dense) for node in (layer, *readers)):
            continue
        assert isinstance(layer, op.Dense)
        edges = np.outer([0, *_BAND_RATIO ** np.arange(1.0 - bands, 0)], _reach(values[name]))
        gain = UNIT_RANGE / np.diff(edges, axis=0).ravel()
        weights, bias = np.tile(layer.weights, bands - 1), (layer.bias - edges[:-1]).ravel()
        lower = op.Dense(f"{name}_lower", layer.sources, weights * gain, bias * gain, relu=True)
        capped = op.Activation(f"{name}_bands", (lower.name,), "relu6")
        nodes[name] = replace(layer, bias=layer.bias - edges[-1])
        for reader in readers:
            assert isinstance(reader, op.Dense)
            own = np.tile(reader.weights[place_of(graph, reader, name)], (bands - 1, 1))
            weights = np.concatenate([reader.weights, own / gain[:, None]])
            sources = (*reader.sources, capped.name)
            nodes[reader.name] = replace(reader, sources=sources, weights=weights)
        ordered = list(nodes.values())
        place = list(nodes).index(name)
        graph = replace(graph, nodes=(*ordered[:place], lower, capped, *ordered[place:]))
    return graph


def with_equal_units(graph: Graph, values: Values, bits: int) -> tuple[Graph, list[str]]:
    """Scale ReLU layers to `UNIT_RANGE` and numeric inputs to their codes. Names those layers."""
    layers = [
        node
        for node in graph.nodes
        if node.name not in (SCORES, ABSTENTION_SCORE, NOVELTY)
        and isinstance(node, op.Layer)
        and _is_float_relu(node)
        and _readings(graph, node.name)
    ]
    gains = {}
    # The heads beside an imported int8 network are calibrated on few rows, so they get more room.
    headroom = HEADROOM[bits] * (2 if graph.quantizations else 1)
    for layer in layers:
        reach = _reach(values[layer.name], bool(layer.members))
        shares = _shares(graph, values, layer.name, peaks_of(reach[None]), bits)
        gains[layer.name] = UNIT_RANGE / (reach * headroom) * shares
    if INPUT_CODES not in graph.shapes:
        graph = _with_input_gains(graph, values, bits)
    for name, gain in gains.items():
        graph = _undone(graph, name, gain)
        (layer,) = (n for n in graph.nodes if isinstance(n, op.Layer) and n.name == name)
        axes = tuple(range(gain.ndim - 1, layer.weights.ndim - 1))
        weights = layer.weights * np.expand_dims(gain, axes)
        graph = with_nodes(graph, replace(layer, weights=weights, bias=layer.bias * gain))
    return graph, list(gains)


def with_input_codes(graph: Graph, values: Values, bits: int, split: int) -> Graph:
    """Quantise the inputs, and narrow the guard's limits to what the codes hold.

    So no input saturates: a row with a number beyond its codes is out of range, and abstains.
    """
    encoding, numbers = graph.encoding, len(graph.encoding.numeric)
    readings = _readings(graph, INPUTS)
    reach = _INPUT_RANGE if readings else _input_reach(graph, values, bits).max(initial=1)
    codes = Quantization(2.0 ** np.ceil(np.log2(reach)) / 2 ** (bits - 1), 0, bits)
    readers = readers_of(graph, INPUTS)
    if not all(isinstance(reader, op.Dense) for reader in readers):
        split = 1
    quantize = op.Quantize(INPUT_CODES, (INPUTS,), split, numbers * (split > 1), quantization=codes)
    nodes: list[op.Operation] = [quantize]
    for node in graph.nodes:
        if split > 1 and isinstance(node, op.Dense) and node in readers:
            rows = place_of(graph, node, INPUTS)
            finer = node.weights[rows][:numbers] / split
            node = replace(node, weights=np.insert(node.weights, [rows.stop], finer, axis=0))
        sources = tuple(INPUT_CODES if name == INPUTS else name for name in node.sources)
        nodes.append(replace(node, sources=sources))
    with np.errstate(over="ignore", divide="ignore"):
        span = np.abs(codes.highest * codes.scale / encoding.gain)
    span[encoding.categorical] = np.inf
    low = np.maximum(encoding.low, encoding.center - span)
    high = np.minimum(encoding.high, encoding.center + span)
    narrowed = replace(encoding, low=low, high=high, reach=0.0)  # codes hold nothing beyond
    return replace(graph, encoding=narrowed, nodes=tuple(nodes))


def _with_input_gains(graph: Graph, values: Values, bits: int) -> Graph:
    readings, encoding = _readings(graph, INPUTS), graph.encoding
    if not readings:
        return graph
    numbers, gain = len(encoding.numeric), np.ones(encoding.width)
    top = _INPUT_RANGE * (1 - 2.0 ** (1 - bits)) * (1 - 1e-6)
    if any(isinstance(reader, op.Trees) for reader, _ in readings):
        # A power of two keeps an input that equals a threshold equal to it.
        gain[:numbers] = 2.0 ** np.floor(np.log2(top / _input_reach(graph, values, 8)))
    else:
        reach = np.full(encoding.width, float(_INPUT_RANGE))  # flags are not scaled
        reach[:numbers] = _input_reach(graph, values, bits)
        shares = _shares(graph, values, INPUTS, reach / HEADROOM[bits], bits)
        gain[:numbers] = (top / reach * shares)[:numbers]
        # With one gain, the C holds their constants once, which saves 28 bytes for each column.
        for alike in _alike_columns(encoding):
            before = encoding.gain[encoding.numeric][alike].astype(np.float64)
            common = np.abs(before * top / reach[:numbers][alike]).min()
            gain[:numbers][alike] = common / abs(before)
    scaled = encoding.gain.astype(np.float64)
    scaled[encoding.numeric] *= gain[:numbers]
    scaled = scaled.clip(-3e38, 3e38).astype(np.float32)
    return replace(_undone(graph, INPUTS, gain), encoding=replace(encoding, gain=scaled))


def _alike_columns(encoding: Encoding) -> list[Flags]:
    """Large sets of numeric columns with one range and centre, such as pixels."""
    ranges = np.column_stack([encoding.low, encoding.high, encoding.center])[encoding.numeric]
    _, kinds, counts = np.unique(ranges, axis=0, return_inverse=True, return_counts=True)
    return [kinds.ravel() == kind for kind in np.flatnonzero(counts >= FEWEST_ALIKE)]


def _input_reach(graph: Graph, values: Values, bits: int) -> Floats:
    """For each numeric input, the size that its codes must hold. The guard may ask for less."""
    encoding, numeric = graph.encoding, graph.encoding.numeric
    limits = np.stack([encoding.low, encoding.high]).astype(np.float64)
    guarded = np.abs((limits - encoding.center) * encoding.gain).max(axis=0)[numeric]
    seen = np.maximum(peaks_of(values[INPUTS])[: len(numeric)], _LEAST_INPUT_REACH)
    return np.asarray(np.minimum(seen * HEADROOM[bits], guarded).clip(LEAST_REACH))


def _reach(value: Floats, members: bool = False) -> Floats:
    peaks = peaks_of(value, members)
    return peaks.clip(max(_FAINTEST * peaks.mean(), LEAST_REACH))


def _shares(graph: Graph, values: Values, name: str, reach: Floats, bits: int) -> Floats:
    """How much of the range of codes each channel should take.

    A channel that adds little to its readers' sums takes less. Its weights then grow towards the
    others and round more finely, and it saturates only once it would matter.
    """
    channels = graph.shapes[name][-1]
    shares = np.full(channels, _LEAST_SHARE)
    readings = _readings(graph, name)
    for reader, source in readings:
        if not isinstance(reader, op.Dense) or source != name:
            return np.ones(channels)
        peaks = np.concatenate([peaks_of(values[each]) for each in reader.sources])
        peaks[place_of(graph, reader, name)] = reach
        sizes = np.abs(reader.weights) * peaks[:, None]
        sizes /= sizes.max(axis=-2, keepdims=True) + 1e-30
        sizes = peaks_of(sizes.swapaxes(-1, -2))
        shares = np.maximum(shares, sizes[place_of(graph, reader, name)])
    return np.asarray(shares ** _SHARE_POWER[bits])


def _readings(graph: Graph, name: str) -> list[Reading]:
    """Where a scaling of the value's channels can be undone; empty unless that is everywhere."""
    found: list[Reading] = []
    for reader in readers_of(graph, name):
        keeps_channels = isinstance(reader, _KEEP_CHANNELS) or (
            isinstance(reader, op.Reshape) and reader.shape[-1] % graph.shapes[name][-1] == 0
        )
        if isinstance(reader, op.Layer | op.Trees) and reader.sources.count(name) == 1:
            if isinstance(reader, op.Layer) and name in graph.members and not reader.members:
                return []
            found.append((reader, name))
        elif keeps_channels and (further := _readings(graph, reader.name)):
            found += further
        else:
            return []
    return found


def _undone(graph: Graph, name: str, gain: Floats) -> Graph:
    """The graph whose operations expect this value's channels times `gain`."""
    changed: dict[str, op.Layer | op.Trees] = {}
    for reader, source in _readings(graph, name):
        reader = changed.get(reader.name, reader)
        width = sum(graph.shapes[each][-1] for each in reader.sources)
        factors = np.ones((*gain.shape[:-1], width))
        repeats = graph.shapes[source][-1] // gain.shape[-1]
        factors[..., place_of(graph, reader, source)] = np.tile(gain, repeats)
        if isinstance(reader, op.Trees):
            threshold = (reader.threshold * factors[reader.feature]).astype(np.float32)
            changed[reader.name] = replace(reader, threshold=threshold)
            continue
        divisors = factors[..., None]
        if isinstance(reader, op.Conv):
            by_group = factors.reshape(*gain.shape[:-1], 1, 1, reader.groups, -1).swapaxes(-1, -2)
            divisors = by_group.repeat(reader.bias.shape[-1] // reader.groups, axis=-1)
        changed[reader.name] = replace(reader, weights=reader.weights / divisors)
    return with_nodes(graph, *changed.values())


def _is_float_relu(node: op.Operation) -> bool:
    return isinstance(node, op.Layer) and node.relu and not node.quantization
