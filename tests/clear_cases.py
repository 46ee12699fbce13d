"""Rows as a trained model meets them. Those of a random network are mostly close calls."""

from dataclasses import replace

import numpy as np

import made_up
from demur_export.reference_rows import ordinary_rows


def rows(graph, count, seed):
    candidates = ordinary_rows(graph.encoding, 3 * count, seed)
    (logits,) = graph.values(candidates, "logits")
    lead = np.diff(np.sort(logits)[:, -2:])[:, 0]
    return candidates[lead > np.median(lead) * np.random.default_rng(seed).random(len(lead))][
        :count
    ]


def export_job(graph):
    held_out = rows(graph, 300, seed=5)
    return replace(
        made_up.export_job(graph),
        training=rows(graph, 1000, seed=6),
        held_out=held_out,
        with_threshold=lambda changed: made_up.with_rate(changed, held_out),
    )
