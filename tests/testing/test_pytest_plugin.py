"""The `hal_device` fixture, in a project that has only installed hal-core."""

import re

import pytest

PROJECT = """
    import pytest
    import hal_core as hal

    def test_current(hal_device):
        assert hal.zeros(1).device is hal_device

    @pytest.mark.parametrize("hal_device", ["cpu:0"], indirect=True)
    def test_chosen(hal_device):
        assert str(hal_device) == "cpu:0"
"""


def _pytest(sandbox, source, *options, **variables):
    sandbox.write("test_project.py", source)
    done = sandbox.python("-m", "pytest", "-v", *options, **variables)
    return set(re.findall(r"::(\S+ [A-Z]+) ", done.stdout)), done.stdout


@pytest.mark.parametrize(
    ("options", "variable", "devices"),
    [
        ((), None, ["cpu", "ref"]),
        ((), "ref:1", ["ref:1"]),
        (("--hal-device", "ref:1", "--hal-device=CPU"), "ref", ["ref:1", "CPU"]),
    ],
)
def test_tests_run_on_each_device(sandbox, options, variable, devices):
    outcomes, output = _pytest(sandbox, PROJECT, *options, HAL_DEVICE=variable)
    assert outcomes == {"test_chosen[cpu:0] PASSED", *(f"test_current[{name}] PASSED" for name in devices)}, output


def test_an_absent_device_is_an_error_and_no_skip(sandbox):
    outcomes, output = _pytest(sandbox, PROJECT, "--hal-device=cpu:7")
    assert "test_current[cpu:7] ERROR" in outcomes and "cpu:7 does not exist" in output


def test_a_fault_is_charged_to_the_test_that_left_it(sandbox):
    source = """
        import hal_core as hal
        from hal_core.conformance.workloads import poke

        def test_careless(hal_device):
            poke(hal.zeros(1), 5, ndrange=1)

        def test_next(hal_device):
            hal_device.synchronize()
    """
    outcomes, output = _pytest(sandbox, source, "--hal-device=ref")
    assert {"test_careless[ref] ERROR", "test_next[ref] PASSED"} <= outcomes, output
