"""The one affine integer quantiser, whose graph both the integer TFLite files and `c-int` hold."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_export.quantization import rows as chosen_rows
from demur_export.quantization.pruning import with_zero_centers, without_idle_units
from demur_export.quantization.quantizer import Recipe, quantize
from demur_export.tasks import task_of
from demur_export.tolerances import INT8_TOLERANCE, TOLERANCE, Quantized, Tolerance
from demur_runtime.arrays import Floats
from demur_runtime.graph import SCORES, Graph, costs_need_probabilities
from demur_runtime.graph import operations as op

# From the cheapest. For each width the first within half its tolerance is taken, or the closest.
RECIPES = (
    Recipe(8),
    Recipe(8, split=16),
    Recipe(8, split=16, stretch=2.5),
    Recipe(8, split=16, logit_share=1.5),
    Recipe(8, split=16, logit_share=0.6),
    Recipe(8, split=16, logit_share=0.4),
    Recipe(8, split=16, bands=2),
    Recipe(8, split=16, bands=3),
    Recipe(16),
    Recipe(16, fine_weights=True),
)

# Bands and fine weights double a layer's size, so they are tried only past this share of the
# tolerance.
_NEARLY_REFUSED = 0.9
_FEW_SATURATED, _MANY_SATURATED = 0.002, 0.01  # of held-out rows; the default rule declines 0.05
_UNUSUAL_ROWS = 4000


def require_decisions_on_logits(outline: Outline) -> None:
    if costs_need_probabilities(outline.costs):
        raise UnsuitedError(
            "costs that depend on the wrong answer need probabilities, which integer and FPGA "
            "formats lack; give one cost for missing each class, or export float formats only"
        )
    if outline.is_regression and outline.has_members:
        raise UnsuitedError(
            "a regression's sampled members have no integer form; export the distilled model, or "
            "the members to a float format"
        )
    if outline.counts_votes:
        raise UnsuitedError(
            "a rule that counts the members' votes has no fixed-point form; export the "
            "distilled model, or the members to a float format"
        )


def quantized(job: ExportJob, bits: int) -> Quantized:
    """The job's model with activations of this width. It is refused outside its tolerance."""
    found = _closest(job, bits)
    if found.share_of(_tolerance(bits)) > 1:
        raise UnsuitedError(_refusal(found, bits))
    return found


def smallest(job: ExportJob) -> Quantized:
    """The model for `c-int`: the plain 8-bit one if it is as close as 16 bits should be.

    Either way it is the model of the TFLite file of that width. As no integer format comes after
    this one, the closest 16-bit model is refused only if it is far off.
    """
    needed = job.graph.nodes_for(SCORES, *job.graph.scoring_values)
    if job.graph.quantizations and not job.graph.members:  # imported in int8, so only heads round
        with suppress(UnsuitedError):
            return quantized(job, 8)
    if not job.graph.members and not any(isinstance(n, op.Softmax | op.Trees) for n in needed):
        with suppress(UnsuitedError):  # a rule that is beyond 8 bits may not be beyond 16
            plain = _trials(job).of(job, RECIPES[0])
            is_close = plain.share_of(TOLERANCE) <= 1 and plain.share_of(INT8_TOLERANCE) <= 0.5
            if is_close and plain.saturated_rate <= _FEW_SATURATED:
                return plain
    found = _closest(job, 16)
    if found.reached.is_far or found.clear_labels_changed:
        raise UnsuitedError(_refusal(found, 16))
    return found


def _closest(job: ExportJob, bits: int) -> Quantized:
    trials, tolerance = _trials(job), _tolerance(bits)

    def share(found: Quantized) -> float:
        """Declining held-out rows for saturation counts against a model, but never rules it out."""
        saturated = found.saturated_rate / (found.saturated_rate + _MANY_SATURATED)
        return max(found.share_of(tolerance), _NEARLY_REFUSED * saturated)

    tried: list[Quantized] = []
    for recipe in (each for each in RECIPES if each.bits == bits):
        least = min(map(share, tried), default=2)
        if least <= (_NEARLY_REFUSED if recipe.bands > 1 or recipe.fine_weights else 0.5):
            break
        # Stretching also widens the logits' range, which a very sure imported network needs.
        if recipe.stretch == 1 or tried[-1].saturated_rate > _MANY_SATURATED or least > 1:
            tried.append(trials.of(job, recipe))
    return min(tried, key=share)


class _Trials:
    """The rows of one job, and what each recipe has made of it."""

    def __init__(self, job: ExportJob) -> None:
        require_decisions_on_logits(Outline.of(job.graph))
        self._calibration = chosen_rows.calibration_rows(job)
        pruned = without_idle_units(job.graph, self._calibration)
        self._graph = with_zero_centers(pruned, self._calibration)
        self._judged = chosen_rows.judged_rows(job)
        self._unusual = chosen_rows.unusual_rows(job, _UNUSUAL_ROWS)
        self._exact = job.graph.run(self._judged), job.graph.run(self._unusual)
        self._found: dict[Recipe, Quantized] = {}

    def of(self, job: ExportJob, recipe: Recipe) -> Quantized:
        if job.graph.encoding.spatial_shape:  # a split and bands are for the outliers of a table
            recipe = recipe._replace(split=1, bands=1)
        if recipe not in self._found:
            graph = job.with_rounded_threshold(quantize(self._graph, self._calibration, recipe))
            answer = graph.run(self._judged)
            declined = self._judged[answer.abstain]
            self._found[recipe] = Quantized(
                graph,
                task_of(job.graph).distance(answer, self._exact[0]),
                _saturated_rows(job.graph, graph, declined) / len(self._judged),
                len(self._unusual),
                task_of(graph).clear_answers_changed(graph.run(self._unusual), self._exact[1]),
            )
        return self._found[recipe]


_TRIALS: WeakKeyDictionary[ExportJob, _Trials] = WeakKeyDictionary()


def _trials(job: ExportJob) -> _Trials:
    if job not in _TRIALS:
        _TRIALS[job] = _Trials(job)
    return _TRIALS[job]


def _saturated_rows(exact: Graph, rounded: Graph, features: Floats) -> int:
    before, after = (each.encoding.declines(features) for each in (exact, rounded))
    return int(((after | rounded.saturated(features)) & ~before).sum())


def _tolerance(bits: int) -> Tolerance:
    return INT8_TOLERANCE if bits == 8 else TOLERANCE


def _refusal(found: Quantized, bits: int) -> str:
    reached, tolerance = found.reached, _tolerance(bits)
    cause = reached.shortfall(tolerance)
    if tolerance.share_taken(reached) <= 1:
        cause = (
            f"changes {reached.clear_answer} on {found.clear_labels_changed} of "
            f"{found.unusual_rows:,} unusual rows that the range guard lets pass"
        )
    remedy = "tflite-int16 or c-int" if bits == 8 else "c or tflite"
    return f"in int{bits} the model {cause}, so it was not kept; export to {remedy} instead"
