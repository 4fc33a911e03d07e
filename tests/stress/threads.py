"""Sixteen threads mix every operation on one device. Each is replaced now and then, and they switch often."""

from __future__ import annotations

import itertools
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

from . import Run
from .accounts import balanced, resident
from .work import Work

THREADS = 16


def threads(run: Run) -> str:
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(THREADS) as pool:  # They race to start the device, and to build the same kernels.
        work = next(pool.map(Work, [run.device] * THREADS))
        list(pool.map(lambda name: getattr(work, name)(run.random(name)), sorted(Work.ALL * 2)))
    work.warm(run.random())
    steps, failed, sizes = itertools.count(), threading.Event(), []

    def shift(*name: int) -> None:
        rng = run.random(*name)
        try:
            for _ in itertools.islice(run.rounds(least=4), rng.randint(4, 60)):
                work.step(rng)
                next(steps)
        except BaseException:
            failed.set()
            traceback.print_exc()

    def post(number: int) -> None:
        for turn in run.rounds():
            if failed.is_set():
                return
            thread = threading.Thread(target=shift, args=(number, turn))
            thread.start()
            thread.join()
            sizes.append(resident() >> 20)

    with balanced(work):
        posts = [threading.Thread(target=post, args=(number,)) for number in range(THREADS)]
        for thread in posts:
            thread.start()
        for thread in posts:
            thread.join()
    assert not failed.is_set()
    half = len(sizes) // 2
    return (
        f"{next(steps):,} operations on {len(sizes):,} threads; "
        f"at most {max(sizes[:half])} MiB resident in the first half and {max(sizes[half:])} in the second"
    )
