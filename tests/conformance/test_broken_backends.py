"""The conformance suite bites: it passes a correct backend, and fails each copy of it that has one defect."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_core import conformance
from hal_core.conformance.expect import close

from ..broken_backends import DEFECTS, ORDERS

ACCIDENTS = re.compile(r"^\S*(Attribute|Compile|Key|Name|Type)Error", re.MULTILINE)
"""What a mistake in writing a defect would raise."""


@pytest.fixture(autouse=True)
def _workers_find_the_plugins(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


def certify(name, **options):
    return conformance.certify("late", plugins=[f"tests.broken_backends:{name}"], **options)


def test_the_backend_that_they_derive_from_passes():
    report = certify("Correct")
    assert report.passed, str(report)


@pytest.mark.parametrize("name", ORDERS)
def test_a_backend_that_sums_in_another_order_passes(name):
    report = certify(
        name, only=["launch.collectives", "launch.reductions.*sum*", "blas.*sums*", "launch.atomics.*float32*"]
    )
    assert report.passed, str(report)


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_the_bundled_backends_sum_more_closely_than_the_suite_demands(device):
    host = np.full(33_000, 0.1, np.float32)
    close(hal.sum(hal.array(host, device=device)), host.sum(dtype=np.float64), 20)


def test_there_are_many_and_in_every_area():
    areas = Counter(defect.part.__module__.rpartition(".")[2] for defect in DEFECTS.values())
    assert areas.total() >= 40 and all(
        areas[area] >= 5 for area in ("streams", "memory", "launch", "code", "blas", "transport")
    )


@pytest.mark.parametrize("name", DEFECTS)
def test_it_fails_certification(name):
    defect = DEFECTS[name]
    options = {"fail_fast": True, "timeout": 5 if defect.status == "hung" else 120}
    report = certify(name, only=[defect.hint], jobs=1, **options) if conformance.select([defect.hint]) else None
    if report is None or report.passed:
        report = certify(name, **options)
    assert not report.passed, f"{name} survives: the suite needs a case for it"
    (failure,) = report.failures
    last = failure.detail.rpartition("above exception")[2]
    assert failure.status == defect.status and not ACCIDENTS.search(last), str(report)
