import pytest

from cxrelay.errors import CxrelayError
from cxrelay_training.recipe import read_recipe


def test_a_gpu_gets_a_stronger_teacher_and_a_users_change_still_counts():
    on_cpu, on_gpu = (
        read_recipe("standard", ["second.stem.epochs=1"], gpu=gpu) for gpu in (False, True)
    )
    assert set(on_cpu.teachers) < set(on_gpu.teachers)
    assert on_gpu.first.teacher.epochs > on_cpu.first.teacher.epochs
    assert on_gpu.first.teacher.rate == on_cpu.first.teacher.rate
    assert on_cpu.second.stem.epochs == on_gpu.second.stem.epochs == 1


def test_a_trial_stays_short_on_a_gpu():
    assert read_recipe("trial", gpu=True) == read_recipe("trial")


def test_a_key_that_the_recipe_lacks_is_named():
    with pytest.raises(CxrelayError, match=r"--set epochs: .* keys of standard are .*teacher"):
        read_recipe("standard", ["epochs=1"])
