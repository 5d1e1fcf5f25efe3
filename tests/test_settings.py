import copy
import json

import numpy as np
import pytest

from gazesim import InputError, Part, describe, revise, setting, subpart
from gazesim.gaze import BayesOpt, Hedge
from gazesim.settings import dotted
from gazesim.tracking.presets import PRESETS


class Inner(Part):
    count: int = setting(3, "How many.", 1, 9)
    width: float | None = setting(None, "How wide.", strict=True)


class Outer(Part):
    inner: Inner = subpart(Inner, "A part.")
    on: bool = setting(True, "Whether.")


def test_changes_reach_nested_parts_and_leave_the_original_alone():
    first = Outer(inner={"count": np.int64(5)})
    second = revise(first, {"inner": {"width": 2}})
    assert (first.inner.width, second.inner.width, second.inner.count) == (None, 2.0, 5)
    assert json.loads(json.dumps(describe(second))) == describe(copy.deepcopy(second))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inner": {"count": 0}}, "at least 1 and at most 9"),
        ({"inner": {"count": 2.5}}, "whole number"),
        ({"inner": {"count": True}}, "whole number"),
        ({"inner": {"width": 0}}, "above 0"),
        ({"inner": {"width": float("nan")}}, "a number"),
        ({"inner": {"widht": 1}}, "Did you mean width"),
        ({"inner": 3}, "Inner"),
        ({"on": "yes"}, "bool"),
        ({"zzz": 1}, "It has: inner, on"),
    ],
)
def test_a_wrong_setting_is_named(changes, message):
    for make in (lambda: Outer(**changes), lambda: revise(Outer(), changes)):
        with pytest.raises(InputError, match=message):
            make()


def test_settings_are_frozen():
    with pytest.raises(AttributeError, match="revise"):
        Inner().count = 4


def test_another_class_starts_from_its_own_defaults():
    assert describe(revise(BayesOpt(), describe(Hedge(rate=2)))) == describe(Hedge(rate=2))


@pytest.mark.parametrize("name", PRESETS)
def test_a_description_rebuilds_a_preset_from_any_other(name):
    wanted = describe(PRESETS[name]())
    assert describe(revise(PRESETS["best"](), wanted)) == wanted
    assert "filter.motion.position" in dict(dotted(wanted))
