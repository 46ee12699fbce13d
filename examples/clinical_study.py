"""From hourly records to a guaranteed sensitivity, explanations and a report.

The records are synthetic. Writes into the working directory.
"""

import numpy as np
import pandas as pd

import demur

random = np.random.default_rng(0)
stays, hours = 4000, 30
hour = np.tile(np.arange(hours), stays)
falls_ill = np.repeat(random.random(stays) < 0.2, hours)
decline = falls_ill * np.clip(hour - 8, 0, None) / 10


def signal(usual, between_patients, change, measured):
    level = np.repeat(random.normal(usual, between_patients, stays), hours)
    values = level + change * decline + random.normal(0, between_patients / 2, len(hour))
    return np.where(random.random(len(hour)) < measured, values.round(1), np.nan)


pd.DataFrame(
    {
        "stay": np.repeat(np.arange(stays), hours),
        "charted": pd.Timestamp("2024-05-01 08:00") + pd.to_timedelta(hour, "h"),
        "age": np.repeat(random.integers(18, 95, stays), hours),
        "pulse": signal(80, 10, 12, measured=0.9),
        "temperature": signal(37, 0.4, 0.5, measured=0.4),
        "lactate": signal(1.5, 0.4, 0.6, measured=0.1),
        "septic": (falls_ill & (hour >= 28)).astype(int),
    }
).to_csv("ward.csv", index=False)

columns = {"patient": "stay", "time": "charted", "label": "septic"}
table = demur.frame("ward.csv", "windows.csv", framing="fixed-onset", **columns).table

run = demur.train("windows.csv", "label", "study", min_sensitivity=0.9, force=True).distill()
figures = run.evaluate(by="age")
model = figures["model"]
print(f"AUROC {model['auroc']:.2f}; it abstains on {model['abstain_rate']:.0%} of new patients,")
print(f"and flags or declines {model['flagged_or_declined']:.0%} of the cases, for a bound of 90%")
for ages in figures["subgroups"]["age"]:
    low, high = ages["intervals"]["sensitivity"]
    print(f"Sensitivity at age {ages['name']}: {ages['sensitivity']:.2f} ({low:.2f} to {high:.2f})")

least_certain = run.model.predict(table).uncertainty[:, 1].argmax()
why = demur.explain(run.model, table.iloc[[least_certain]])
print("The least certain row owes that to", why.columns[why.variance[0].argmax()])
print("See", run.report())
