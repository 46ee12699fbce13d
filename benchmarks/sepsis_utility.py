"""The harder sepsis study: sliding windows, no ICULOS, trained on hospital A and tested on B."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

import demur
from demur.data.patients.framing import frame_cohort
from demur.data.patients.settings import FrameSettings
from demur.data.patients.stays import read_cohort
from demur_runtime.windows import ticks
from measuring import print_table, timed_demur

SETTINGS = FrameSettings(framing="sliding", drop=("ICULOS",))


def utilities(stay):
    """For each hour, the utility of silence and of an alarm, as the 2019 challenge scores them.

    An alarm earns up to 1, from 12 hours before onset to 3 after, and the most at 6 before. From
    then on silence costs up to 2. A false alarm costs 0.05.
    """
    if stay.onset is None:
        return np.zeros(len(stay.times)), np.full(len(stay.times), -0.05)
    hours = (stay.times - stay.onset) / ticks(1)
    silence = np.interp(hours, [-6, 3], [0, -2], right=0)
    return silence, np.interp(hours, [-12.3, -6, 3], [-0.05, 1, 0])


def hourly(model, windows, stays):
    """Each hour's probability, abstention and gain from an alarm, and the most that can be gained.

    Until a stay fills a window there is no answer, and so no alarm.
    """
    features, gains, best = [], [], 0.0
    for stay in stays:
        silence, alarm = utilities(stay)
        full = windows.is_full(stay.times[0], stay.times)
        features.append(windows.features(stay.times, stay.readings, stay.times[full]))
        gains.append((alarm - silence)[full])
        best += np.maximum(alarm - silence, 0).sum()
    answer = model.predict(dict(zip(windows.names, np.concatenate(features).T, strict=True)))
    return answer.probability[:, 1], answer.abstain, np.concatenate(gains), best


def across_hospitals(data, folder):
    table, out = folder / "sliding.csv", folder / "sliding"
    if not out.exists():
        timed_demur("frame", data / "training_setA.tar.xz", "--drop", "ICULOS", "--out", table)
        demur.train(table, "label", out).distill()
    run = demur.open_run(out)
    cohorts = {name: read_cohort(data / f"training_set{name}.tar.xz", SETTINGS) for name in "AB"}
    framed = {name: frame_cohort(cohort, SETTINGS).table for name, cohort in cohorts.items()}
    validation, test = (rows.numbers - 1 for rows in (run.split.validation, run.split.test))

    def stays_of(rows):
        chosen = set(framed["A"].patient.iloc[rows])
        return [stay for stay in cohorts["A"].stays if stay.patient in chosen]

    windows = cohorts["A"].windows
    probability, _, gain, _ = hourly(run.model, windows, stays_of(validation))
    order = np.argsort(-probability)
    threshold = probability[order][np.cumsum(gain[order]).argmax()]
    rows = []
    for name, stays, labelled in (
        ("A, test stays that fill a window", stays_of(test), framed["A"].iloc[test]),
        ("B, all stays", cohorts["B"].stays, framed["B"]),
    ):
        probability, abstain, gain, best = hourly(run.model, windows, stays)
        alarm, risk = probability >= threshold, run.model.predict(labelled).probability[:, 1]
        figures = [
            score(labelled.label, risk) for score in (roc_auc_score, average_precision_score)
        ]
        figures += [labelled.label.mean(), gain[alarm].sum() / best]
        rows.append([name, *(f"{figure:.3f}" for figure in figures), f"{abstain.mean():.1%}"])
    print_table(["Hospital", "AUROC", "AUPRC", "Positive share", "Utility", "Abstains"], rows)
    print(f"Alarms are raised from a probability of {threshold:.3f}, set on A's validation stays.")
