import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainingrun.client.results.curves import MetricPoint, thinned
from trainingrun.client.runs import RunView
from trainingrun.ui import figures
from trainingrun.ui.pages.curves import line, without_redone
from trainingrun.ui.pages.logs import shortened


def run_with(spec=None, **status):
    return RunView(
        {"metadata": {"name": "a", "uid": "u", "generation": 1}, "spec": spec or {}, "status": status}
    )


@given(st.lists(st.floats(), max_size=300), st.integers(4, 40))
def test_thinning_keeps_the_ends_and_the_extremes(values, most):
    kept = thinned(values, most)
    assert len(kept) <= most
    assert kept == sorted(set(kept))
    assert not values or (kept[0], kept[-1]) == (0, len(values) - 1)
    finite, shown = (
        [each for each in some if math.isfinite(each)] for some in (values, [values[at] for at in kept])
    )
    assert (min(shown, default=0), max(shown, default=0)) == (min(finite, default=0), max(finite, default=0))


def test_a_line_has_gaps_for_nan_and_counts_values_that_have_no_step():
    points = [MetricPoint(0, value, 0, 1) for value in (1.0, math.nan, math.inf)]
    assert line("a", points, stepless=True) == {"name": "a", "x": [1, 2, 3], "y": [1.0, None, None]}


def test_one_line_leaves_out_what_a_later_attempt_did_again():
    points = [MetricPoint(step, 0, 0, attempt) for attempt, step in [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)]]
    assert [(each.attempt, each.step) for each in without_redone(points)] == [(1, 1), (2, 2), (2, 3)]


def test_a_step_stands_right_of_all_that_it_waits_for():
    steps = [
        {"name": "test", "inputs": [{"name": "m", "step": "train"}], "after": ["load", "tune"]},
        {"name": "train", "parametersFrom": [{"step": "tune"}]},
        {"name": "tune"},
        {"name": "load"},
    ]
    graph = figures.pipeline_graph(run_with({"steps": steps}))
    assert {(a.step.name, b.step.name) for a, b in graph.edges} == {
        ("train", "test"),
        ("load", "test"),
        ("tune", "train"),
    }
    assert all(a.x + figures.BOX_WIDTH < b.x for a, b in graph.edges)
    assert len({(box.x, box.y) for box in graph.boxes}) == 4


def test_a_cycle_has_no_graph():
    assert figures.pipeline_graph(run_with({"steps": [{"name": "a", "after": ["a"]}]})) is None


@pytest.mark.parametrize(
    ("values", "logarithmic", "heights"),
    [
        ([1, 2, 5], False, [0, 0.25, 1]),
        ([0.001, 0.01, 0.1], True, [0, 0.5, 1]),
        ([3, 3], False, [0.5, 0.5]),
        ([-1e308, 0, 1e308], False, [0, 0.5, 1]),
        (["sgd", "adam", "sgd"], False, [1, 0, 1]),
        ([True, False], False, [1, 0]),
    ],
)
def test_heights_on_an_axis(values, logarithmic, heights):
    assert figures.axis("x", values, logarithmic).heights == pytest.approx(heights)


def test_the_timeline_has_this_revisions_attempts_end_to_end():
    history = [
        {"revision": 1, "attempt": 1, "reason": "Completed", "completionTime": "2025-01-01T00:00:00Z"},
        {"revision": 2, "attempt": 2, "reason": "Disrupted", "completionTime": "2026-01-01T00:01:00Z"},
    ]
    run = run_with(
        revision=2, attempt=3, reason="Training", startTime="2026-01-01T00:00:00Z", history=history
    )
    spans = figures.timeline(run, datetime(2026, 1, 1, 0, 4, tzinfo=UTC))
    assert [(each.attempt, each.reason, each.start, each.length) for each in spans] == [
        (2, "Disrupted", 0, 0.25),
        (3, "Training", 0.25, 0.75),
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [("10%\r50%\r", "50%"), ("windows\r", "windows"), ("x" * 1001, "x" * 1000 + "… (1,001 characters)")],
)
def test_a_log_line_is_shortened(text, shown):
    assert shortened(text) == shown
