"""What test_rocrand_double.py runs, each in a process of its own: `python rocrand_scenarios.py NAME`."""

import copy
import gc
import os
import pickle
import sys

import control
import numpy as np
import pytest

import hal_core as hal
from hal_core import conformance


def generators():
    return control.live()["generators"]


def vendor(device="rocm:1"):
    return hal.Generator(3, device, engine="Vendor")


def certifies():
    for case in conformance.select(["rng.generators.a_vendors_engine", "rng.stream.every_word"]):
        case.run(hal.device("rocm:1"))
    assert generators() == 0


def draws_from_rocrand_into_views():
    x = hal.full(9001, 7, np.float32, device="rocm:1")
    with hal.Stream(x.device):
        vendor().random(out=x[1:-1])
    first, *inner, last = x.numpy() * 1024
    assert first == last == 7 * 1024 and set(inner) <= set(range(1024)) and 0 in inner


def stays_where_it_is():
    rng = vendor()
    assert rng.engine == rng.spawn(1)[0].engine == "vendor" and rng.to("rocm:1") is rng
    for refused in (lambda: rng.to("rocm:0"), lambda: pickle.dumps(rng), lambda: copy.copy(rng), lambda: rng.state):
        with pytest.raises(hal.UnsupportedError, match="rocm:1 cannot"):
            refused()


def survives_each_failure():
    expected = vendor().bits(8).numpy()
    for call in ("create_generator", "set_seed"):
        control.fail(f"rocrand_{call}")
        with pytest.raises(hal.BackendError, match=f"rocrand_{call} .*108: ROCRAND_STATUS_INTERNAL_ERROR"):
            vendor()
    rng = vendor()
    for call in ("set_stream", "generate"):
        control.fail(f"rocrand_{call}")
        with pytest.raises(hal.BackendError, match=f"rocrand_{call} .*108"):
            rng.bits(8)
    assert (rng.bits(8).numpy() == expected).all()
    gc.collect()
    assert generators() == 1


def is_left_alone_in_a_forked_child():
    rng = vendor()
    if not (child := os.fork()):
        del rng
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def is_missing():
    with pytest.raises(hal.UnsupportedError, match=r"librocrand\.so was not found.*engine='philox'"):
        vendor()
    assert hal.Generator(0, "rocm").bits(1).item() == 0x6627E8D5


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    assert control.misuses() == 0
