"""`hal.testing.compare`: what it gives both sides, and how it reports a difference."""

import numpy as np
import pytest

import hal_core as hal


@hal.kernel
def shift(dst, src):
    i = hal.global_id()
    dst[i] = src[i]


class TestCompare:
    def test_it_keeps_layouts_and_overlaps_and_leaves_the_originals(self):
        def probe(x, pair):
            shift(x[0], x[1], ndrange=3)
            return {"strides": pair[0].strides, "seen": pair[0]}

        x = np.arange(6).reshape(2, 3)
        for given in (x, hal.array(x, device="ref")):
            result = hal.testing.compare(probe, given, (given.T[::-1],), device="cpu")
            assert result["strides"] == (-8, 24) and result["seen"].tolist() == [[5, 5], [4, 4], [3, 3]]
            assert hal.array(given, device="cpu").numpy().tolist() == [[0, 1, 2], [3, 4, 5]]

    def test_it_passes_on_the_oracles_diagnosis(self):
        x = np.zeros(9)
        with pytest.raises(hal.KernelError, match="data race"):
            hal.testing.compare(shift, x[1:], x, ndrange=8, device="cpu")

    def test_it_names_the_argument_that_differs(self):
        def uneven(x, y, by):
            y[1] = 1 + by if y.device.backend == "cpu" else 1

        x = np.full(3, np.nan, np.float32)
        hal.testing.compare(uneven, x, x.copy(), 1e-6, device="cpu")
        for options in ({"by": 1e-3}, {"by": 1e-6, "rtol": 0}, {"by": np.nan}):
            with pytest.raises(
                AssertionError, match=r"cpu:0 and ref in args\[1\]: 1 of 3 elements, the first at \[1\]"
            ):
                hal.testing.compare(uneven, x, x.copy(), device="cpu", **options)

    @pytest.mark.parametrize(("ours", "theirs"), [(2**60, 2**60 + 1), (1, 1.0), ((1,), (1, 1)), ("a", "b")])
    def test_results_must_agree(self, ours, theirs):
        with pytest.raises(AssertionError, match="result"):
            hal.testing.compare(lambda: ours if hal.current_device().backend == "cpu" else theirs, device="cpu")
