"""A repeated elementwise call takes a short path, which must notice everything that the general one does."""

import numpy as np
import pytest

import hal_core as hal

FACTOR = 2


@pytest.fixture
def mix():
    return hal.elementwise(_mix)


def _mix(a, b=1):
    return a * FACTOR + b


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_patterns_of_arguments_alternate(mix, device):
    host = np.arange(6).reshape(2, 3)
    x, out = hal.array(host, device=device), hal.empty((2, 3), int, device=device)
    calls = [
        (lambda: mix(x, x), 3 * host),
        (lambda: mix(x, x[0]), 2 * host + host[0]),
        (lambda: mix(x), 2 * host + 1),
        (lambda: mix(x, 0.5), 2 * host + 0.5),
        (lambda: mix(x, b=3), 2 * host + 3),
        (lambda: mix(4, x, out=out), 8 + host),
        (lambda: mix(x.T, 7, out=out.T), 2 * host.T + 7),
    ]
    for call, expected in calls * 2:
        for _ in range(3):
            assert call().numpy().tolist() == expected.tolist()


def test_overlap_changed_globals_and_freed_arrays_are_noticed(mix, monkeypatch):
    x, y = (hal.array(np.arange(100), device="cpu") for _ in range(2))
    for _ in range(2):
        mix(x[:-1], 0, out=y[1:])
    assert mix(x[:-1], 0, out=x[1:]).numpy().tolist() == list(range(0, 198, 2))
    monkeypatch.setitem(globals(), "FACTOR", 0)
    assert not mix(x[:-1], 0, out=y[1:]).numpy().any()
    with pytest.raises(OverflowError):
        mix(x[:-1], 2**63, out=y[1:])
    part = x[:-1]
    mix(part, 0, out=y[1:])
    x.free()
    with pytest.raises(ValueError, match="freed"):
        mix(part, 0, out=y[1:])
