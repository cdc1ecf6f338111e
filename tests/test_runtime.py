from types import SimpleNamespace

import pytest

import helpers
from helpers.runtime.devices import compute_dtype


def test_setup_can_be_called_again(course, capsys):
    assert helpers.setup() == course and not capsys.readouterr().err
    assert (len(course.devices), len(course.simulated)) == (1, 8)


def test_how_the_size_is_chosen(monkeypatch):
    assert helpers.setup("full").size.name == "full"
    monkeypatch.setenv("COURSE_SIZE", "")
    assert helpers.setup().size.name == "laptop"
    monkeypatch.setenv("COURSE_SIZE", "huge")
    with pytest.raises(helpers.CourseError, match=r"'huge'.*tiny, laptop, full"):
        helpers.setup()


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ({"platform": "cpu"}, "float32"),
        ({"platform": "tpu"}, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "7.5"}, "float32"),
        ({"platform": "gpu", "compute_capability": "10.0"}, "bfloat16"),
    ],
)
def test_the_dtype_follows_the_devices(device, dtype):
    assert compute_dtype([SimpleNamespace(**device)]).name == dtype
