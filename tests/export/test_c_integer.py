import subprocess
from dataclasses import replace

import numpy as np
import pytest

import made_up
from demur_export.c import integer, integer_program
from demur_export.c.folder import HostBuild, self_test_rows
from demur_export.c.integer_program import IntegerProgram
from demur_export.fixed_point.widths import quantise
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime import DemurError
from demur_runtime.graph import NEVER, Graph
from demur_runtime.graph import operations as op

pytestmark = made_up.needs("cc")

SANITIZED = "cc -fsanitize=undefined -fno-sanitize-recover=all"


def gridded_graph(coding, value_fraction, weight_fraction):
    """A fixed-point graph of any width, which the search for cheap widths would not choose."""
    random = np.random.default_rng(0)

    def dense(name, sources, inputs, outputs, relu):
        node = made_up.dense(random, name, sources, inputs, outputs, relu)
        weights, bias = (op.round_to_grid(a, weight_fraction) for a in (node.weights, node.bias))
        return replace(node, weights=weights, bias=bias)

    def rounding(name, source):
        return op.Round(name, (source,), value_fraction, -8, 8 - 2.0**-value_fraction)

    nodes = (
        rounding("rounded_inputs", "inputs"),
        dense("sums", ["rounded_inputs"], coding.width, 7, True),
        rounding("hidden", "sums"),
        dense("logit_sums", ["hidden", "rounded_inputs"], 7 + coding.width, 3, False),
        rounding("logits", "logit_sums"),
        op.Margins("gaps", ("logits",)),
        dense("score_sums", ["gaps"], 4, 3, True),
        op.Largest("doubt", ("score_sums",)),
        rounding("scores", "score_sums"),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("scores",)),
    )
    return made_up.with_rate(Graph(coding, nodes))


@pytest.mark.parametrize(
    "graph",
    [
        made_up.head_graph(classes=2),
        made_up.paper_graph("trees"),
        made_up.paper_graph("mlp"),
        made_up.members_graph(members=2),
        made_up.with_rule(made_up.head_graph(), max_error=0.4, mistake_costs=["1=3"])[0],
    ],
    ids=["head", "trees", "mlp", "members", "error rule with costs"],
)
def test_the_c_gives_the_fixed_point_graphs_answers(tmp_path, graph):
    job = made_up.export_job(graph)
    assert integer.export(job, tmp_path).largest_error == 0
    rows = np.concatenate([ordinary_rows(graph.encoding, 200, seed=9), edge_rows(graph.encoding)])
    for got, wanted in zip(integer.load(tmp_path)(rows), quantise(job).run(rows), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("categories", "fractions", "threshold", "path"),
    [
        ([0] * 90, (12, 15), None, "dense(v.inputs + "),
        ([0, 3, 0, 4], (17, 18), -NEVER, "wide_dense("),
        ([2, 3], (4, 4), NEVER, "look_up("),
    ],
    ids=["sums past 32 bits", "values past 16 bits", "categories alone"],
)
def test_no_width_overflows(tmp_path, monkeypatch, categories, fractions, threshold, path):
    monkeypatch.setenv("CC", SANITIZED)
    graph = gridded_graph(made_up.encoding(categories), *fractions)
    graph = replace(graph, threshold=threshold or graph.threshold)
    assert any(line.startswith(path) for line in IntegerProgram(graph).lines)
    coding = graph.encoding
    worst = graph.nodes[1].weights[: coding.columns].T > 0
    rows = np.concatenate([np.where(worst, coding.high, coding.low), self_test_rows(coding)])
    folder = integer.write_integer_folder(graph, made_up.schema_for(graph), "wide", tmp_path)
    logits, scores = graph.values(rows, "logits", "scores")
    words = HostBuild(folder).answers(rows).reshape(len(rows), -1)
    np.testing.assert_array_equal(words[:, :6], np.hstack([logits, scores]) * 2 ** fractions[0])
    np.testing.assert_array_equal(words[:, 7], graph.run(rows).abstain)


def test_any_code_is_safe_and_a_wild_one_names_its_column(tmp_path):
    graph = gridded_graph(made_up.encoding((0, 3, 0)), 8, 8)
    integer.write_integer_folder(graph, made_up.schema_for(graph), "m", tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { m_answer a; const int32_t rows[][3] ='
        "{{0, 2, 0}, {0, M_MISSING, 0}, {0, 3, 0}, {0, 0, INT32_MAX}, {M_MISSING, -1, 0}};"
        'for (int i = 0; i < 5; i++) { m_predict(rows[i], &a); printf("%d ", a.stray_column); } }'
    )
    printed = subprocess.check_output(
        f"{SANITIZED} main.c m.c && ./a.out", shell=True, cwd=tmp_path
    )
    assert printed.split() == [b"-1", b"-1", b"1", b"2", b"0"]


def test_loading_runs_no_code_of_the_folder(tmp_path):
    job = made_up.export_job(made_up.head_graph(hidden=(4,), head=(3,)))
    integer.export(job, tmp_path)
    for source in tmp_path.rglob("*.[ch]"):
        source.write_text("#error changed")
    got = integer.load(tmp_path)(job.held_out).probability
    np.testing.assert_array_equal(got, quantise(job).run(job.held_out).probability)


def test_c_that_computes_something_else_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(integer_program, "grid_threshold", lambda _: -100.0)
    with pytest.raises(DemurError, match="leave c-int out"):
        integer.export(made_up.export_job(made_up.head_graph(hidden=(4,), head=(3,))), tmp_path)


def test_without_a_compiler_the_folder_is_written_and_marked_unchecked(tmp_path, no_compiler):
    check = integer.export(made_up.export_job(made_up.head_graph(hidden=(4,), head=(3,))), tmp_path)
    assert "no C compiler" in check.not_run
    assert (tmp_path / "demur_model_int.c").exists()
