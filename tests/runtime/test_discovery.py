"""Finding plugins and choosing devices. Whatever changes the registry runs in a process of its own."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal_core as hal

NO_GPUS = {"HAL_DISABLE_PLUGINS": "rocm,cuda"}
RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def backend(name, *lines, count=1):
    """The source of a plugin whose backend has host memory. `lines` go at the end of its class."""
    extra = "\n            ".join(lines)
    return f"""
        import hal_core as hal
        from hal_core.plugin import Backend, DeviceInfo
        from hal_cpu.memory import HostMemory

        class Mine(Backend):
            name = {name!r}
            def devices(self):
                return [DeviceInfo("toy", "toy", 1 << 30)] * {count}
            {extra}

        @hal.hookimpl
        def hal_backends():
            return [Mine()]

        @hal.hookimpl
        def hal_memory(device):
            return HostMemory() if device.backend == {name!r} else None
    """


NO_DRIVER = "def devices(self): raise hal.DeviceUnavailableError('install the toy driver')"


def test_a_backend_arrives_by_entry_point_with_all_its_devices(sandbox):
    sandbox.install("toy", backend("toy", count=64))
    sandbox.run("""
        from hal_core.conformance.workloads import add
        assert [str(device) for device in hal.devices("toy")] == [f"toy:{k}" for k in range(64)]
        assert set(hal.devices("toy")) < set(hal.devices())
        assert hal.array([1, 2], device="TOY:63").numpy().tolist() == [1, 2]
        assert not any(map(hal.device("toy").supports, hal.plugin.capabilities.ALL))
        with raises(hal.UnsupportedError, "hal_launcher", "toy:0"):
            add(hal.array([1, 2], device="toy"), 1, ndrange=2)
    """)


@pytest.mark.parametrize("first", ["hal_rocm", "hal_cpu", "hal_cuda"])
def test_a_plugin_imported_before_the_core_is_registered_once(sandbox, first):
    script = (
        f"import {first}, hal_core as hal; hal.register({first}); print(*[b.name for b in hal.backends() if b.loaded])"
    )
    done = sandbox.python("-c", script)
    assert done.stdout.split().count(first.removeprefix("hal_")) == 1, done.stderr


def test_a_plugin_may_register_itself_as_it_is_imported(sandbox):
    sandbox.install("toy", backend("toy") + "    import sys; hal.register(sys.modules[__name__])")
    sandbox.run("""
        import hal_toy
        assert [(b.name, b.functional) for b in hal.backends() if "toy" in b.name] == [("toy", True)]
    """)


def test_broken_plugins_give_their_reasons_and_hide_no_other(sandbox):
    hook = "import hal_core\n@hal_core.hookimpl\ndef "
    broken = {
        "a_raises": ("raise OSError('no such driver')", "no such driver"),
        "b_exits": ("raise SystemExit('goodbye')", "goodbye"),
        "c_syntax": ("def (", "SyntaxError"),
        "d_hook": (hook + "hal_teleport(): pass", "hal_teleport"),
        "e_argument": (hook + "hal_memory(gadget): pass", "gadget"),
        "f_listing": (hook + "hal_backends(): return 1 / 0", "ZeroDivisionError"),
        "g_version": ("HAL_API_VERSION = 99", "API 99"),
    }
    for name, (source, _) in broken.items():
        sandbox.install(name, source)
    sandbox.install("toy", backend("toy"))
    sandbox.run(f"""
        found = {{status.name: status for status in hal.backends()}}
        for name, (_, words) in {broken!r}.items():
            assert not found[name].loaded and not found[name].functional and words in found[name].reason, found[name]
            with raises(hal.DeviceUnavailableError, words):
                hal.device(name)
        assert found["toy"].functional and hal.ones(1, device="cpu").item() == 1
    """)


def test_loaded_and_functional_are_different_questions(sandbox):
    sandbox.install("bare", backend("bare", NO_DRIVER, "def libraries(self): return {'libtoy': 'missing: not here'}"))
    sandbox.install("buggy", backend("buggy", "def devices(self): return 1 / 0", "def libraries(self): return 1 / 0"))
    sandbox.install("hollow", backend("hollow", count=0))
    sandbox.run("""
        found = {status.name: status for status in hal.backends()}
        for name, words in {"bare": "install the toy driver", "buggy": "ZeroDivision", "hollow": "no devices"}.items():
            assert found[name].loaded and not found[name].functional and words in found[name].reason
            assert hal.devices(name) == []
            for choose in (lambda: hal.device(name), lambda: hal.device_for_rank(0, name)):
                with raises(hal.DeviceUnavailableError, words, "cpu:0"):
                    choose()
        assert found["bare"].libraries == {"libtoy": "missing: not here"}
    """)


def test_two_claims_to_one_name_are_an_error_that_names_both(sandbox):
    sandbox.install("first", backend("toy"))
    sandbox.install("second", backend("TOY"))
    sandbox.write("third.py", backend("cpu"))
    sandbox.run("""
        import third
        with raises(hal.DeviceUnavailableError, "first", "second"):
            hal.device("toy")
        with raises(hal.HalError, "third", "cpu"):
            hal.register(third)
        assert hal.device("cpu").info.name != "toy"
    """)
    assert sandbox.run("print(hal.device('toy'))", HAL_DISABLE_PLUGINS="second") == "toy:0"


def test_a_disabled_plugin_is_not_even_imported(sandbox):
    sandbox.install("fatal", "import os; os._exit(1)")
    sandbox.run("assert not {'fatal', 'rocm'} & {b.name for b in hal.backends()}", HAL_DISABLE_PLUGINS=" Fatal , rocm,")


def test_the_default_is_the_best_backend_that_has_a_priority(sandbox):
    script = "print(hal.device(), hal.zeros(0).device)"
    sandbox.install("shy", backend("shy", "gpu = True"))
    assert sandbox.run(script, **NO_GPUS) == "cpu:0 cpu:0"
    sandbox.install("good", backend("good", "priority, gpu = 5, True"))
    sandbox.install("better", backend("better", "priority = 6"))
    sandbox.install("best", backend("best", "priority, gpu = 7, True", NO_DRIVER))
    assert sandbox.run(f"{script}; print(hal.device('gpu'))", **NO_GPUS) == "better:0 better:0\ngood:0"


def gpus(name, priority, *integrated):
    infos = f"[DeviceInfo('toy', 'toy', 1 << 30, integrated=each) for each in {integrated}]"
    return backend(name, f"priority, gpu = {priority}, True", f"def devices(self): return {infos}")


def test_an_integrated_gpu_comes_after_any_discrete_one_and_before_the_cpu(sandbox):
    script = "print(hal.device(), hal.device('gpu'), hal.device('apu'), *map(hal.device_for_rank, range(3)))"
    sandbox.install("apu", gpus("apu", 7, True, True))
    assert sandbox.run(script, **NO_GPUS) == "apu:0 apu:0 apu:0 apu:0 apu:1 apu:0"
    sandbox.install("card", gpus("card", 5, True, False, False))
    assert sandbox.run(script, **NO_GPUS) == "card:1 card:1 apu:0 card:1 card:2 card:1"


def test_an_unusable_gpu_warns_once_and_only_when_it_is_passed_over(sandbox):
    sandbox.install("toy", backend("toy", "priority, gpu = 5, True", NO_DRIVER, "def hardware_present(self): return 1"))
    script = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            hal.zeros(1, device="cpu")
            assert not caught
            assert hal.device() is hal.device() is hal.device("cpu")
        assert len(caught) == 1 and "install the toy driver" in str(caught[0].message), caught
    """
    sandbox.run(script, **NO_GPUS)


def test_gpu_with_none_says_what_exists(sandbox):
    sandbox.run("with raises(hal.DeviceUnavailableError, 'GPU', 'cpu:0'): hal.device('gpu')", **NO_GPUS)


def test_hal_device_sets_the_default_and_never_falls_back(monkeypatch):
    monkeypatch.setenv("HAL_DEVICE", " REF:1 ")
    assert str(hal.device()) == "ref:1" and str(hal.device("cpu")) == "cpu:0"
    monkeypatch.setenv("HAL_DEVICE", "ref:2")
    with pytest.raises(hal.DeviceUnavailableError, match="ref:0 and ref:1"):
        hal.device()


@pytest.mark.parametrize("spec", ["ref:-1", "ref:99", "ref:", "ref:one", "ref:0:0", "ref:1.0", "", "tpu"])
def test_an_absent_device_is_refused_with_what_exists(spec):
    with pytest.raises(hal.DeviceUnavailableError, match=r"(has|are) .*ref"):
        hal.device(spec)


def test_a_number_is_no_device():
    with pytest.raises(TypeError, match="gpu:0"):
        hal.device(0)


@pytest.mark.parametrize("variable", RANK_VARIABLES)
def test_the_launchers_local_rank_picks_the_device(variable, monkeypatch):
    for name in RANK_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert hal.device_for_rank(backend="ref").index == 0
    monkeypatch.setenv("SLURM_LOCALID", "0")  # The other launchers may run inside one Slurm task.
    monkeypatch.setenv(variable, "3")
    assert hal.device_for_rank(backend="ref").index == 1
    assert [hal.device_for_rank(rank, "ref").index for rank in range(4)] == [0, 1, 0, 1]
    monkeypatch.setenv(variable, "three")
    with pytest.raises(ValueError, match=variable):
        hal.device_for_rank(backend="ref")


def test_an_exception_restores_the_device():
    with hal.device("ref:0") as outer:
        with pytest.raises(KeyError), hal.device("ref:1"):
            hal.set_device("cpu")
            assert hal.current_device() is hal.device("cpu")
            raise KeyError
        with pytest.raises(hal.DeviceUnavailableError):
            hal.set_device("ref:9")
        assert hal.current_device() is outer


def test_two_threads_inside_one_with_each_get_their_own_device_back():
    common, together = hal.device("cpu"), threading.Barrier(2, timeout=30)

    def work(own):
        hal.set_device(own)
        with common:
            together.wait()
        together.wait()
        return str(hal.current_device())

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, ["ref:0", "ref:1"])) == ["ref:0", "ref:1"]


def test_each_task_has_its_own_device():
    async def work(spec):
        with hal.device(spec):
            await asyncio.sleep(0)
            return str(hal.empty(1).device)

    async def main():
        with hal.device("cpu"):
            return [*await asyncio.gather(work("ref:0"), work("ref:1")), str(hal.current_device())]

    assert asyncio.run(main()) == ["ref:0", "ref:1", "cpu:0"]


def test_device_of():
    x = hal.empty(2, device="ref:1")
    assert hal.device_of({"a": [x, (x[1:], 3)]}) is x.device
    assert hal.device_of(np.zeros(1)) is hal.device("cpu") and hal.device_of([1, "a", {}]) is None
    with pytest.raises(hal.DeviceMismatchError, match="cpu:0 and ref:1"):
        hal.device_of([x, np.zeros(1)])


def test_threads_that_race_to_discover_get_one_device(sandbox):
    sandbox.install("toy", backend("toy") + "    import time; time.sleep(0.2)")
    sandbox.run("""
        from concurrent.futures import ThreadPoolExecutor
        assert len(set(ThreadPoolExecutor(8).map(hal.device, ["toy"] * 8))) == 1
    """)


REPLACER = """
    import hal_core as hal
    from hal_cpu.memory import HostMemory
    asked, sizes = [], []

    class Counting(HostMemory):
        def allocate(self, size, kind):
            sizes.append(size)
            return super().allocate(size, kind)

    @hal.hookimpl
    def hal_memory(device):
        asked.append(str(device))
        return Counting() if device.backend == "toy" else None
"""


@pytest.mark.parametrize(("replacer", "owner"), [("aaa", "zzz"), ("zzz", "aaa")])
def test_another_plugins_provider_wins_in_any_order_and_is_asked_once(sandbox, replacer, owner):
    sandbox.write("replacer.py", REPLACER)
    sandbox.write("owner.py", backend("toy"))
    sandbox.run(f"""
        import owner, replacer
        for _, plugin in sorted({{{replacer!r}: replacer, {owner!r}: owner}}.items()):
            hal.register(plugin)
        arrays = [hal.empty(size, np.uint8, device=spec) for spec in ("toy", "cpu") for size in (256, 512)]
        assert (replacer.asked, replacer.sizes) == (["toy:0", "cpu:0"], [256, 512])
    """)


def test_a_wrapper_sees_typed_arguments_from_plain_and_bound_launches(sandbox):
    sandbox.install(
        "spy",
        """
        import hal_core as hal
        from hal_core.plugin import Executable, Launcher
        seen = []

        class Spied(Executable):
            def __init__(self, inner):
                self.inner = inner

            def configure(self, ndrange):
                launch = self.inner.configure(ndrange)
                return lambda stream, *arguments: (seen.append((ndrange, *arguments)), launch(stream, *arguments))

        class Spy(Launcher):
            def __init__(self, inner):
                self.inner, self.check = inner, inner.check

            def load(self, program):
                return Spied(self.inner.load(program))

        @hal.hookimpl(wrapper=True)
        def hal_launcher(device):
            return Spy((yield))
        """,
    )
    sandbox.run("""
        from hal_core.conformance.workloads import add
        from hal_spy import seen
        x = hal.zeros(4, np.int32, device="cpu")
        add(x, 1, ndrange=4)
        add(x, 2, ndrange=4)
        add.bind(x, 3, ndrange=2)()
        assert seen == [((4,), x, 1), ((4,), x, 2), ((2,), x, 3)], seen
        assert x.numpy().tolist() == [6, 6, 3, 3]
    """)


def test_import_loads_no_plugin_and_no_compiler(sandbox):
    modules = sandbox.python("-c", "import sys, hal_core; print(*sys.modules)").stdout.split()
    assert "hal_core" in modules
    assert not {"hal_cpu", "hal_rocm", "hal_cuda", "cffi", "ml_dtypes", "hal_core.compiler.ir"} & set(modules)


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_use_by_name_starts_no_gpu_runtime_and_no_c_parser(sandbox, device):
    sandbox.install("toy", backend("toy", "priority, gpu = 99, True", "def devices(self): __import__('os')._exit(7)"))
    sandbox.run(f"""
        import sys
        from hal_core.conformance.workloads import add
        x = hal.ones(4, device={device!r})
        add(x[::2], 1, ndrange=2)
        assert x.copy().to("cpu").numpy().tolist() == [2, 1, 2, 1]
        assert not {{"pycparser", "cffi.cparser"}} & set(sys.modules)
    """)


FORK = """
        import os, signal
        from hal_core.conformance.workloads import add

        def in_child(work):
            if (pid := os.fork()) == 0:
                signal.alarm(60)
                work()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
"""


def test_a_forked_child_uses_the_cpu_whose_threads_its_parent_started(sandbox):
    sandbox.run(f"""{FORK}
        x = hal.zeros(1 << 22, np.int32, device="cpu")

        def bump(expected):
            add(x, 1, ndrange=len(x))
            assert (x.numpy() == expected).all()

        bump(1)
        in_child(lambda: bump(2))
        bump(2)
    """)


def test_a_forked_child_is_told_that_its_parents_gpu_is_lost(sandbox):
    sandbox.install("toy", backend("toy", "survives_fork = False"))
    sandbox.run(f"""{FORK}
        in_child(lambda: hal.array([1], device="toy").numpy())
        x = hal.array([1], device="toy")

        def refused():
            for use in (x.numpy, x.device.synchronize, lambda: hal.empty(1, device="toy"), lambda: hal.Stream("toy")):
                with raises(hal.DeviceUnavailableError, "toy:0", "spawn"):
                    use()
            assert hal.ones(1, device="cpu").item() == 1

        in_child(refused)
        assert x.item() == 1
    """)


def test_fast_paths_refuse_a_synchronous_device_that_was_lost_in_a_fork(sandbox):
    sandbox.run(f"""{FORK}
        hal.device("cpu").origin.survives_fork = False

        @hal.kernel
        def one(x):
            x[0] = 1

        x = hal.zeros(1, device="cpu")
        calls = (lambda: one(x, ndrange=1), one.bind(x, ndrange=1), lambda: hal.sigmoid(x, out=x))
        for call in calls:
            call()

        def refused():
            for call in calls:
                with raises(hal.DeviceUnavailableError, "cpu:0", "spawn"):
                    call()

        in_child(refused)
    """)
