import pytest

from comfyui_steerx.steering.search.schedules import scheduled
from comfyui_steerx.steering.search.strategies import Settings, make_plan

LTX_DISTILLED = [1, 0.99375, 0.9875, 0.98125, 0.975, 0.909375, 0.725, 0.421875]


@pytest.mark.parametrize(
    ("name", "count", "steps", "expected"),
    [
        ("early", 2, 20, [3, 7]),
        ("early", 4, 50, [9, 13, 16, 19]),
        ("early", 1, 20, [3]),
        ("later", 2, 20, [11, 15]),
        ("later", 2, 11, [6, 8]),
        ("linear", 4, 50, [9, 19, 29, 39]),
    ],
)
def test_named_schedules_are_the_papers(toy_host, name, count, steps, expected):
    assert scheduled(name, count, toy_host(steps=steps).noise_levels) == expected


def test_no_look_is_spent_on_noise(toy_host):
    assert scheduled("early", 2, toy_host(steps=4, shift=5).noise_levels) == [1, 2]
    assert scheduled("early", 2, LTX_DISTILLED) == [5, 6]
    assert scheduled("early", 4, LTX_DISTILLED) == [5, 6]
    assert scheduled("early", 2, [1.0]) == []


def test_explicit_steps_are_taken_as_given(toy_host):
    plan = make_plan("steerx", toy_host(), 4, Settings(schedule=(9, 0, 9)))
    assert [checkpoint.step for checkpoint in plan.checkpoints] == [0, 9]
