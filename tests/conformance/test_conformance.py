"""The suite on the bundled backends, and the suite's own machinery."""

import numpy as np
import pytest

from hal_core import conformance
from hal_core.conformance import expect
from hal_core.plugin import capabilities

BARE = """
    import dataclasses
    import hal_core as hal
    from hal_cpu.backend import CpuBackend
    from hal_cpu.launcher import CpuLauncher
    from hal_cpu.memory import HostMemory
    from hal_core.plugin import Memory

    class Bare(CpuBackend):
        name, priority = "bare", None

        def devices(self):
            return [dataclasses.replace(super().devices()[0], capabilities=frozenset())]

    class FourOperations(HostMemory):
        copy, assign, fill = Memory.copy, Memory.assign, Memory.fill

    @hal.hookimpl
    def hal_backends():
        return [Bare()]

    @hal.hookimpl
    def hal_memory(device):
        return FourOperations() if device.backend == "bare" else None

    @hal.hookimpl
    def hal_launcher(device):
        return CpuLauncher(str(device), 1) if device.backend == "bare" else None
"""


def test_the_device_conforms(hal_device):
    report = conformance.certify(str(hal_device))
    assert report.passed, str(report)
    assert report.counts()["passed"] > 400, str(report)
    assert all(result.detail for result in report.results if result.status == "skipped")


def test_each_case_declares_all_that_it_needs(sandbox, monkeypatch):
    sandbox.write("bare.py", BARE)
    monkeypatch.syspath_prepend(sandbox.folder)
    report = conformance.certify("bare", plugins=["bare"])
    assert report.passed, str(report)
    statuses = {result.name: result.status for result in report.results}
    assert {statuses[case.name] for case in conformance.select() if case.needs} == {"skipped"}


def test_the_tags_are_capabilities_and_each_capability_has_cases():
    assert {need for case in conformance.select(large=True) for need in case.needs} | {
        "host_atomics"
    } == capabilities.KNOWN


def test_large_cases_come_only_on_request():
    assert not any(case.large for case in conformance.select())
    assert {case.group for case in conformance.select(large=True) if case.large} >= {"memory", "launch"}


def test_a_pattern_is_a_part_of_a_name_or_a_glob():
    assert [case.name for case in conformance.select(["integers_wrap_and_compare[int8]"])] == [
        "launch.arithmetic.integers_wrap_and_compare[int8]"
    ]
    assert {case.group for case in conformance.select(["mem*.pool.*", "device.identity"])} == {"memory", "device"}


def test_the_suite_needs_no_pytest(sandbox):
    sandbox.run("""
        import sys
        from hal_core import cli, conformance
        assert conformance.select(large=True) and "pytest" not in sys.modules
    """)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([0.0], [-0.0]), ([np.nan], [1.0]), ([1j], [-1j]), ([1, 1], [1]), ([2**63 - 1], [2**63 - 2]), ([1, 2], 1)],
)
def test_equal_notices(actual, expected):
    with pytest.raises(AssertionError):
        expect.equal(actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected"), [(1 + 5 * 2**-23, 1), (np.nan, 1), (1, np.nan), (3e38, np.inf), (1e-30, 0)]
)
def test_close_notices(actual, expected):
    with pytest.raises(AssertionError):
        expect.close(np.float32([actual]), [expected], 4)


def test_identical_notices_a_nans_payload():
    first, second = np.uint32([[0x7FC00000], [0x7FC00001]]).view(np.float32)
    with pytest.raises(AssertionError):
        expect.identical(first, second)


def test_raises_needs_the_exception_and_its_words():
    with pytest.raises(AssertionError, match="nothing was raised"), expect.raises(AssertionError):
        pass
    with pytest.raises(AssertionError, match="does not mention"), expect.raises(ValueError, "shape"):
        raise ValueError("size")
