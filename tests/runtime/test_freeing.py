"""When freed memory goes back. A wrapper holds another thread's call on the array still."""

import gc

import pytest

import hal_core as hal

SCRIPT = """
import threading
from concurrent.futures import ThreadPoolExecutor

inside, freed = threading.Event(), threading.Event()
freed.set()

def held(function):
    def wait(*arguments):
        inside.set()
        freed.wait()
        return function(*arguments)
    return wait

class Proxy:
    def __init__(self, inner, **wrappers):
        self.inner, self.wrappers = inner, wrappers
    def __getattr__(self, name):
        found = getattr(self.inner, name)
        return self.wrappers[name](found) if name in self.wrappers else found

def after(change):
    return lambda function: lambda *arguments: change(function(*arguments))

class Pausing:
    @hal.hookimpl(wrapper=True)
    def hal_launcher(self):
        load = after(lambda executable: Proxy(executable, configure=after(held), bind=after(held)))
        return Proxy((yield), load=load, graph=after(lambda graph: None))

hal.register(Pausing())
hal.set_device({device!r})

@hal.kernel
def sevens(x):
    x[hal.global_id()] = 7

@hal.elementwise
def seven(x):
    return 7

def graph(x):
    with hal.capture() as made:
        sevens(x, ndrange=len(x))
    return made.replay

device = hal.current_device()
for make in (
    lambda x: lambda: sevens(x, ndrange=len(x)),
    lambda x: sevens.bind(x, ndrange=len(x)),
    lambda x: lambda: seven(x, out=x),
    lambda x: lambda: sevens(x, ndrange=[len(x)]),  # The general path, each time.
    graph,
):
    x = hal.ones(1000)
    call = make(x)
    call()
    inside.clear(), freed.clear()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        inside.wait()
        x.free()
        fresh = hal.zeros(1000)
        assert not fresh.numpy().any()
        freed.set()
        assert running.exception() is None or "freed" in str(running.exception())
    device.synchronize()
    assert not fresh.numpy().any()
    fresh.free()
    assert device.memory_stats().in_use == 0
"""


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_freed_memory_is_reused_only_after_the_call(sandbox, device):
    sandbox.run(SCRIPT.format(device=device))


def test_a_kept_traceback_keeps_no_freed_memory(sandbox):
    script = """
    @hal.kernel
    def fault(x):
        x[len(x)] = 0

    x, kept = hal.ones(1000, device="cpu"), []
    for _ in range(2):
        try:
            fault(x, ndrange=1)
        except IndexError as error:
            kept.append(error)
    x.free()
    print(len(kept), hal.device("cpu").memory_stats().in_use)
    """
    assert sandbox.run(script) == "2 0"


@pytest.mark.parametrize("how", ["free", "drop", "cycle"])
def test_shared_host_memory_goes_back_as_soon_as_its_array_has_gone(how, monkeypatch):
    device, events = hal.device("cpu"), []
    device.trim()
    memory = device.provider("hal_memory")
    free = memory.free
    monkeypatch.setattr(memory, "free", lambda handle, kind: (events.append(kind), free(handle, kind)))
    holder = [hal.empty(1000, device=device, kind="shared")]

    class Last:
        def __del__(self):
            events.append("last use")

    if how == "cycle":
        holder += Last(), holder
        del holder
        gc.collect()
    elif how == "free":
        holder[0].free()
    else:
        holder.clear()
    assert events == ["last use"] * (how == "cycle") + ["shared"]
