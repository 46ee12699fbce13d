"""A classifier's figures as tables of text, which both the terminal and the report show."""

from collections.abc import Mapping, Sequence

from demur.evaluation.classification.outcomes import by_class
from demur.evaluation.intervals import FEWEST_GROUPS
from demur.evaluation.text import TERMINAL_SUBGROUPS, Block, TextTable, subgroup_pages
from demur.wording import NOT_GIVEN, Figures, with_interval
from demur_runtime.schema import Label

JUDGES = {"model": "Model", "teacher": "Teacher", "plain": "Plain network"}
_VERDICTS = {
    "yes": "the rule declines most odd rows, and not clearly fewer errors than confidence alone",
    "partly": "the rule helps, but misses many odd rows, or errors that confidence alone catches",
    "no": "a plain threshold on confidence would serve as well as the rule",
    "unclear": "there are no odd rows to try the rule on; name a class in --unknown",
}

_MOST_CLASSES = 30
_MOST_CLASSES_IN_A_CONFUSION = 10
_MOST_CLASSES_UNDER_A_FIGURE = 5
_MOST_CLASSES_IN_A_SENTENCE = 3
_SHARES_SHOWN = (0.8, 0.5)
_SCORES = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "ace": "ACE",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "flagged_or_declined": "Positives flagged or declined",
}
_PROBES = {
    "shifted_abstain_rate": "  on shifted rows",
    "out_of_range_abstain_rate": "  on rows out of range",
}
_CAUGHT = {"errors": "Errors", "shifted": "Shifted rows", "faulty": "Faulty rows"}
_GROUPS = {"groups": "groups", "copies": "distinct rows", "time": "stretches of time"}


def verdict_in_words(evaluation: Figures) -> str:
    figures = evaluation["against_confidence"]
    if figures["verdict"] == "yes" and not figures["errors"]["rows"]:
        return "the rule declines most odd rows, and there are no known errors to try it on"
    return _VERDICTS[figures["verdict"]]


def summary(evaluation: Figures, classes: Sequence[Label], rule: str, fidelity: str) -> list[Block]:
    model = evaluation["model"]
    abstains = f"on {model['abstain_rate']:.1%} of {evaluation['rows']:,} rows"
    if model["answered_accuracy"] is not None:
        abstains += f"; {model['answered_accuracy']:.1%} of its answers are right"
    accuracy = "absent, since the rows have no labels"
    lines = {"Accuracy": accuracy, "Rule": rule, "Abstains": abstains, "Fidelity": fidelity}
    lines["Verdict"] = verdict_in_words(evaluation)
    if model["accuracy"] is None:
        return [lines, confidence_table(evaluation), {}]
    lines["Accuracy"] = (
        f"{model['accuracy']:.1%} (teacher {evaluation['teacher']['accuracy']:.1%}, "
        f"largest class {evaluation['majority_share']:.1%})"
    )
    if basis := intervals_in_words(evaluation):
        lines["Intervals"] = basis
    return [lines, confidence_table(evaluation), class_table(model, classes), {}]


def details(evaluation: Figures, classes: Sequence[Label]) -> list[Block]:
    """The teacher, the model and the plain network side by side, and the model's subgroups."""
    model, teacher, distance = (evaluation[key] for key in ("model", "teacher", "rank_distance"))
    if model["accuracy"] is None:
        return []
    blocks: list[Block] = []
    if evaluation["positive"] is not None:
        note = "sensitivity, specificity and predictive values are among the answered rows"
        blocks.append({"Positive": f'class "{evaluation["positive"]}"; {note}'})
    ranks = "by uncertainty, rows lie on average {:.1%} of the list from the teacher's order"
    lines = {
        "Ranks": NOT_GIVEN if distance is None else ranks.format(distance),
        "Entropy": f"{teacher['aleatoric_entropy']:.3f} aleatoric and "
        f"{teacher['epistemic_entropy']:.3f} epistemic nats, in the teacher",
    }
    blocks += [comparison_table(evaluation, classes), lines]
    if len(classes) <= _MOST_CLASSES_IN_A_CONFUSION:
        pairs = zip(classes, model["confusion"], strict=True)
        rows = [[str(label), *(f"{count:,}" for count in counts)] for label, counts in pairs]
        blocks.append(
            TextTable(["True class; model's answer", *map(str, classes), "Abstains"], rows)
        )
    return [*blocks, *subgroup_tables(evaluation, classes, TERMINAL_SUBGROUPS)]


def class_table(judge: Figures, classes: Sequence[Label]) -> TextTable:
    """Each class's rows, and how they end. Of many classes, those of the lowest recall."""
    figures = by_class(judge, classes)
    recalls = [1 if each["recall"] is None else each["recall"] for each in figures]
    shown = sorted(range(len(classes)), key=recalls.__getitem__)[:_MOST_CLASSES]
    title = "Class" if len(shown) == len(classes) else f"The {len(shown)} weakest classes"
    rows = [
        [str(each["class"]), f"{each['rows']:,}"]
        + [with_interval(each, key, ".1%") for key in ("recall", "abstain_rate", "answered_error")]
        for each in (figures[k] for k in sorted(shown))
    ]
    return TextTable([title, "Rows", "Recall", "Declined", "Wrong if answered"], rows)


def confidence_table(evaluation: Figures) -> TextTable:
    """What the rule declines, beside a threshold on confidence that declines as many test rows."""
    caught = evaluation["against_confidence"]
    kinds = [(title, caught[kind]) for kind, title in _CAUGHT.items()]
    kinds += [(f"Unknown class {each['class']}", each) for each in caught["unknown"]]
    rows = [
        [title, f"{each['rows']:,}", f"{each['rule']:.1%}", f"{each['confidence']:.1%}"]
        for title, each in kinds
        if each["rows"]
    ]
    return TextTable(["Declined", "Rows", "By the rule", "By confidence alone"], rows)


def comparison_table(evaluation: Figures, classes: Sequence[Label]) -> TextTable:
    """The model, the teacher and the plain network, side by side."""
    judges = {title: evaluation[name] for name, title in JUDGES.items() if name in evaluation}
    shown = most_wrong_classes(evaluation["model"], classes)
    rows = _figure_rows(judges, classes, shown)
    # Format 1 has no curve for each class, and the error over all would mislead alone.
    for share in _SHARES_SHOWN if "class_errors_by_share_answered" in evaluation["model"] else ():
        place = evaluation["shares_answered"].index(share)
        errors = (each["error_by_share_answered"][place] for each in judges.values())
        rows.append([f"Error with {share:.0%} answered", *map(_plain, errors)])
        for k in shown:
            errors = (each["class_errors_by_share_answered"][k][place] for each in judges.values())
            rows.append([f"  in class {classes[k]}", *map(_plain, errors)])
    return TextTable(["With 95% intervals", *judges], rows)


def subgroup_tables(evaluation: Figures, classes: Sequence[Label], width: int) -> list[TextTable]:
    """For each column of `--by`, its subgroups side by side, at most `width` to a table."""
    shown, tables = most_wrong_classes(evaluation["model"], classes), []
    for table, some in subgroup_pages(evaluation, width):
        for k in shown:
            counts = (f"{each['classes'][k]['rows']:,}" for each in some.values())
            table.rows.append([f"  of class {classes[k]}", *counts])
        table.rows.extend(_figure_rows(some, classes, shown))
        tables.append(table)
    return tables


def most_wrong_classes(judge: Figures, classes: Sequence[Label]) -> list[int]:
    """All of a few classes, or those whose answered rows are most often wrong."""
    errors = [each["answered_error"] or 0 for each in by_class(judge, classes)]
    order = sorted(range(len(classes)), key=lambda k: -errors[k])
    return sorted(order[:_MOST_CLASSES_UNDER_A_FIGURE])


def class_errors_in_words(judge: Figures, classes: Sequence[Label]) -> str:
    """What must stand beside an error among the answered rows."""
    figures, parts = [each for each in by_class(judge, classes) if each["rows"]], []
    if many := len(figures) > _MOST_CLASSES_IN_A_SENTENCE:
        figures = [max(figures, key=lambda each: each["answered_error"] or 0)]
    for each in figures:
        share = "no answer" if each["answered_error"] is None else f"{each['answered_error']:.1%}"
        parts.append(f'{share} in class "{each["class"]}"')
    return ", ".join(parts) + (", which is the most" if many else "")


def intervals_in_words(evaluation: Figures) -> str | None:
    """What the intervals rest on, unless that is many independent rows."""
    groups = evaluation.get("groups")
    count, kind = groups or evaluation["rows"], _GROUPS.get(evaluation.get("grouping", ""), "rows")
    if groups == 1 < evaluation["rows"]:
        return "none, since all rows belong together and show nothing of how others would differ"
    if count < FEWEST_GROUPS:
        return (
            f"rough, from only {count} {kind}; none for AUROC, AUPRC, log loss, Brier score and "
            f"calibration, which need {FEWEST_GROUPS}"
        )
    if evaluation["model"]["intervals"]["accuracy"] is None:
        return "none, since the rows come from too few groups"  # in format 1
    basis = f"at 95% confidence, counting only the {count:,} {kind} as independent"
    return basis if count < evaluation["rows"] else None


def _figure_rows(
    judges: Mapping[str, Figures], classes: Sequence[Label], shown: Sequence[int]
) -> list[list[str]]:
    """A row for each figure that was saved. Subgroups and format 1 lack some."""
    first = next(iter(judges.values()))
    each_class = [by_class(judge, classes) for judge in judges.values()]

    def rows(titles: Mapping[str, str]) -> list[list[str]]:
        return [
            [title, *(with_interval(judge, key) for judge in judges.values())]
            for key, title in titles.items()
            if key in first
        ]

    def with_classes(key: str, title: str) -> list[list[str]]:
        under = [
            [f"  in class {classes[k]}", *(with_interval(each[k], key) for each in each_class)]
            for k in shown
        ]
        return rows({key: title}) + under if key in first else []

    return [
        *rows(_SCORES),
        *with_classes("abstain_rate", "Abstains"),
        *rows(_PROBES),
        *with_classes("answered_error", "Error among the answered"),
    ]


def _plain(value: float | None) -> str:
    return NOT_GIVEN if value is None else f"{value:.3f}"
