"""The values that a sweep's parameters take, and what is said about a sweep before it runs."""

import math
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from trainingrun.api.errors import InvalidSpec
from trainingrun.api.sweep import Sweep, SweepParameter
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.expand import offline
from trainingrun.expand.search_space import Axis, SearchSpace
from trainingrun.expand.trials import foreseeable

SCORE = {"objective": {"metric": "score"}}


def trials(strategy, most=1000, **parameter):
    sweep = {"strategy": strategy, "parameters": [{"name": "x"} | parameter], "maxTrials": most} | SCORE
    return [values["x"] for values in foreseeable(Sweep.model_validate(sweep))]


def document(*parameters, **sweep):
    search = {"strategy": "Random", "maxTrials": 20, "parameters": list(parameters)} | SCORE | sweep
    return {"spec": {"image": "x", "command": ["python", "train.py"], "sweep": search}}


@pytest.mark.fault("F2")
@pytest.mark.parametrize("strategy", ["Grid", "Random", "Bayesian"])
@pytest.mark.parametrize("scale", ["Linear", "Log"])
@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        ({"min": 1, "max": 8, "type": "Integer"}, "[1, 2, 3, 4, 5, 6, 7, 8]"),
        ({"min": 16, "max": 70, "type": "Integer", "step": 16}, "[16, 32, 48, 64]"),
        ({"min": 0.1, "max": 0.7, "step": 0.2}, "[0.1, 0.3, 0.5, 0.7]"),
        ({"min": 0.5, "max": 1.5, "step": 0.5}, "[0.5, 1, 1.5]"),
        ({"min": 3, "max": 3, "type": "Integer"}, "[3]"),
    ],
)
def test_a_stepped_range_gives_each_of_its_values_once(strategy, scale, parameter, values):
    assert repr(sorted(trials(strategy, scale=scale, **parameter))) == values


def test_a_log_scale_gives_each_decade_of_whole_numbers_its_share():
    drawn = trials("Random", 300, min=1000, max=999_999, type="Integer", scale="Log")
    assert all(80 <= count <= 120 for count in Counter(len(str(value)) for value in drawn).values())


def test_random_search_repeats_no_value_of_a_narrow_range():
    assert len(set(trials("Random", 100, min=1000.5, max=1011.5))) == 100


def test_a_stored_point_and_score_keep_their_meaning():
    parameters = [
        {"name": "lr", "min": 1e-5, "max": 1, "scale": "Log"},
        {"name": "layers", "min": 1, "max": 8, "type": "Integer"},
        {"name": "act", "values": ["relu", "gelu"]},
    ]
    space = SearchSpace([SweepParameter.model_validate(each) for each in parameters])
    assert [space.values(point) for point in space.unpack_all("AAAIAFP//")] == [
        {"lr": 1e-05, "layers": 1, "act": "relu"},
        {"lr": 0.003167, "layers": 3, "act": "gelu"},
        {"lr": 1, "layers": 8, "act": "gelu"},
    ]
    status = SweepStatus(scores=".....KY#!L")
    assert [status.score(index) for index in range(3)] == [None, 1.0, None]


_numbers = st.floats(-1e12, 1e12).map(lambda number: float(f"{number:.6g}"))


@settings(max_examples=150)
@given(
    st.lists(_numbers, min_size=2, max_size=2).map(sorted),
    st.sampled_from(["Linear", "Log"]),
    st.sampled_from([None, 0.001, 0.25, 3]),
    st.floats(0, 1),
)
def test_neighbouring_values_differ_lie_in_the_range_and_can_be_found_again(ends, scale, step, fraction):
    try:
        parameter = SweepParameter(name="x", min=ends[0], max=ends[1], scale=scale, step=step)
    except ValidationError:
        assume(False)
    axis, space = Axis(parameter), SearchSpace([parameter])
    position = axis.position(fraction)
    assert ends[0] <= axis.value(position) <= ends[1]
    assert position == 0 or axis.value(position - 1) < axis.value(position)
    assert 0 <= axis.fraction(position) <= 1 and axis.position(axis.fraction(position)) == position
    assert space.unpack_all(space.pack(0) + space.pack(position)) == [0, position]


@pytest.mark.parametrize(("value", "kept"), [(math.inf, 3.4e38), (-1e300, -3.4e38), (math.nan, None), (0, 0)])
def test_any_objective_can_be_stored(value, kept):
    assert SweepStatus(scores=SweepStatus().scores_with(2, value)).score(2) == pytest.approx(kept)


WIDE = [{"name": f"x{n}", "min": 0, "max": 10**12, "type": "Integer"} for n in range(7)]


@pytest.mark.parametrize(
    ("parameters", "sweep", "cause"),
    [
        ([{"min": 0.5, "max": 8, "type": "Integer"}], {}, "min of an Integer must be a whole number"),
        ([{"min": 1, "max": 8, "type": "Integer", "step": 0.5}], {}, "step of an Integer"),
        ([{"min": 1, "max": 8, "step": 0}], {}, "step must be above 0"),
        ([{"min": 1, "max": 8, "step": 9}], {}, "step is larger than the range"),
        ([{"min": 1, "max": 8, "step": 1e-300}], {}, "step is too small"),
        ([{"values": [1], "type": "Integer"}], {}, "type and step are for a range"),
        ([{"min": 0, "max": 0.5}], {"strategy": "Grid"}, "give values, a step or type: Integer"),
        ([{"values": [1]}], {"strategy": "Bayesian", "maxTrials": None}, "needs maxTrials"),
        (WIDE, {"strategy": "Bayesian"}, "give the widest ranges a larger step"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_with_the_cause(parameters, sweep, cause):
    with pytest.raises(InvalidSpec, match=cause):
        offline.render(document(*({"name": "x"} | each for each in parameters), **sweep))


def test_early_stopping_on_another_cluster_is_refused():
    body = document({"name": "x", "values": [1]}, earlyStopping={"rule": "Median"})
    with pytest.raises(InvalidSpec, match="earlyStopping: cannot follow trials on another cluster"):
        offline.render({"spec": body["spec"] | {"clusterName": "cloud"}})


@pytest.mark.fault("F2")
@pytest.mark.parametrize(
    ("parameter", "sweep", "warning", "mended"),
    [
        ({"min": 1, "max": 8}, {}, "set type: Integer", ({"type": "Integer"}, {})),
        ({"min": 0, "max": 1}, {}, "or type: Real", ({"type": "Real"}, {})),
        ({"values": [1, 1.0]}, {}, "listed twice", ({"values": [1]}, {})),
        (
            {"values": [1]},
            {"objective": {"metric": "val_loss"}},
            "set direction: Minimize",
            ({}, {"objective": {"metric": "val_loss", "direction": "Minimize"}}),
        ),
        (
            {"min": 0, "max": 0.5},
            {"strategy": "Bayesian", "parallelism": 20},
            "lower parallelism",
            ({}, {"parallelism": 4}),
        ),
    ],
)
def test_a_doubtful_sweep_gets_a_warning_whose_advice_works(parameter, sweep, warning, mended):
    parameter = {"name": "x"} | parameter
    (found,) = offline.warnings(document(parameter, **sweep))
    assert warning in found.message
    assert offline.warnings(document(parameter | mended[0], **sweep | mended[1])) == []


def test_a_mistake_in_a_step_is_named_where_it_was_written():
    tune = {"name": "tune", "sweep": document({"name": "x", "min": 1, "max": 8})["spec"]["sweep"]}
    spec = {"image": "x", "command": ["python", "train.py"], "steps": [tune]}
    assert [each.field for each in offline.warnings({"spec": spec})] == ["spec.steps[0].sweep.parameters[0]"]
    spec["steps"].append({"name": "train", "parametersFrom": [{"step": "tuen"}]})
    with pytest.raises(InvalidSpec, match=r"steps\[1\].parametersFrom\[0\].step: there is no step 'tuen'"):
        offline.render({"spec": spec})
