"""The core's logic for devices, streams and memory, on an accelerator that punishes every missing dependency."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal_core as hal
from hal_core.testing import simulate

KIB = 1024


@hal.kernel(ndrange=4)
def add(x, amount):
    x[hal.global_id()] += amount


@hal.kernel(ndrange=1)
def poke(x, at):
    x[at] = 1


@hal.kernel(ndrange=1)
def say(word):
    print(word, end="")


@pytest.fixture
def machine():
    with simulate(memory=64 * KIB) as simulation, hal.device("ref"):
        yield simulation


def in_thread(function, *args):
    """Call a function in a thread that has ended when this returns."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def values(x):
    return x.numpy().tolist()


class TestSimulate:
    def test_it_swaps_the_machine_and_puts_it_back(self):
        outer = hal.device("ref:1")
        before = hal.ones(4, device=outer)
        with outer, pytest.raises(KeyError), simulate(devices=3, max_group_size=8):
            assert len(hal.devices("ref")) == 3 and hal.device("ref:1").info.max_group_size == 8
            assert hal.current_device() is hal.device("ref:1") is not outer
            assert values(before.to("ref:1")) == [1] * 4
            raise KeyError
        assert hal.device("ref:1") is outer and len(hal.devices("ref")) == 2

    @pytest.mark.parametrize(
        "settings",
        [
            {"devices": -1},
            {"links": [(0, 2)]},
            {"links": [(1, 1)]},
            {"capabilities": ["host_memory"]},
            {"without": ["flaot64"]},
            {"faults": {"explode": None}},
        ],
    )
    def test_bad_settings_are_refused(self, settings):
        with pytest.raises(ValueError), simulate(**settings):
            pass

    def test_race_checks_can_be_turned_off(self):
        @hal.kernel(ndrange=2)
        def racy(x):
            x[0] += 1

        with simulate(races=False):
            x = hal.zeros(1, device="ref")
            racy(x)
            assert x.item() == 2

    def test_memory_is_poisoned_and_out_of_the_hosts_reach(self, machine):
        x = hal.empty(4, np.int32)
        assert values(x) == [-1] * 4
        with pytest.raises(TypeError, match="ref:0"):
            np.asarray(x)


class TestDevices:
    @pytest.mark.parametrize("spec", ["ref:-1", "ref:99", "ref:2"])
    def test_an_absent_device_names_those_that_exist(self, machine, spec):
        with pytest.raises(hal.DeviceUnavailableError, match="ref:0 and ref:1"):
            hal.device(spec)

    def test_a_machine_with_no_devices(self):
        with simulate(devices=0):
            assert hal.devices("ref") == []
            with pytest.raises(hal.DeviceUnavailableError, match=r"no devices.*cpu:0"):
                hal.device_for_rank(3, "ref")

    def test_ranks_go_round_many_devices(self):
        with simulate(devices=64):
            assert [hal.device_for_rank(rank, "ref").index for rank in (0, 63, 65)] == [0, 63, 1]

    def test_an_exception_restores_the_current_device(self, machine):
        with pytest.raises(KeyError), hal.device("ref:1"):
            raise KeyError
        assert hal.current_device().index == 0

    def test_two_threads_inside_one_with_block(self, machine):
        shared, inside = hal.device("ref:1"), threading.Barrier(2)

        def visit(home):
            hal.set_device(home)
            with shared:
                inside.wait(10)
            return str(hal.current_device())

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(visit, ["cpu:0", "ref:0"])) == ["cpu:0", "ref:0"]

    def test_each_task_has_its_own_device_and_stream(self, machine):
        async def task(index):
            with hal.device(f"ref:{index}"), hal.Stream("ref:0") as stream:
                await asyncio.sleep(0)
                return hal.empty(1).device.index, hal.current_stream("ref:0") is stream

        async def both():
            return await asyncio.gather(task(0), task(1))

        assert asyncio.run(both()) == [(0, True), (1, True)]

    def test_an_array_is_used_and_collected_where_it_lives(self, machine):
        held = [hal.zeros(4, device="ref:1")]
        add(held[0], 1)
        in_thread(lambda: add(held[0], 2))
        assert values(held[0].copy()) == [3] * 4 and hal.device("ref:0").memory_stats().peak == 0
        in_thread(held.clear)
        assert hal.device("ref:1").memory_stats().in_use == 0

    def test_a_kernel_takes_arrays_of_one_device(self, machine):
        with pytest.raises(hal.DeviceMismatchError, match="ref:0 and on ref:1"):
            add(hal.zeros(4), hal.zeros(4, device="ref:1"))
        assert machine.calls["launch"] == 0

    @pytest.mark.parametrize(("target", "direct"), [("ref:1", True), ("ref:2", False), ("cpu", False)])
    def test_a_copy_goes_direct_only_over_a_link(self, target, direct):
        with simulate(devices=3, links=[(1, 0)]) as machine:
            with hal.Stream("ref:0"):
                x = hal.zeros(4, device="ref:0")
                add(x, 1)
            y = x.to(target)
            add(x, 1)
            assert (machine.calls["peer_copy"], machine.calls["download"]) == (direct, not direct)
            assert (values(x), values(y)) == ([2] * 4, [1] * 4)

    @pytest.mark.parametrize("source", ["ref:0", "ref:1", "cpu"])
    def test_a_strided_copy_that_casts(self, machine, source):
        src, expected = np.arange(6.0).reshape(3, 2), np.zeros((4, 4), np.int16)
        dst = hal.array(expected)
        hal.copy(dst[::2, 1:], hal.array(src, device=source).T)
        expected[::2, 1:] = src.T
        assert values(dst) == expected.tolist()


class TestStreams:
    def test_work_is_late_and_newer_work_overtakes_it(self, machine, capsys):
        streams = {word: hal.Stream() for word in "abc"}
        for word, stream in streams.items():
            with stream:
                say(word)
        assert capsys.readouterr().out == ""
        streams["b"].synchronize()
        assert capsys.readouterr().out == "cb"
        hal.current_device().synchronize()
        assert capsys.readouterr().out == "a"

    def test_priority_beats_age(self, machine, capsys):
        streams = [hal.Stream(priority=priority) for priority in ("normal", "high", "low")]
        for stream in streams:
            with stream:
                say(stream.priority[0])
        streams[-1].synchronize()
        assert capsys.readouterr().out == "hnl"

    @pytest.mark.parametrize("other", ["ref:0", "ref:1"])
    def test_an_event_orders_two_streams(self, machine, capsys, other):
        with hal.Stream("ref:0") as first:
            say("a")
            event = first.record()
        with hal.device(other), hal.Stream() as second:
            second.wait(event)
            say("b")
        second.synchronize()
        assert capsys.readouterr().out == "ab"

    def test_polling_an_event_ends(self, machine):
        stream = hal.current_stream()
        start = stream.record()
        add(hal.zeros(4), 1)
        end = stream.record()
        assert not end.done() and any(end.done() for _ in range(100))
        assert start.elapsed(end) > 0

    def test_a_stream_holds_back_only_so_much(self, machine):
        x = hal.zeros(1)
        event = hal.current_stream().record()
        for _ in range(2000):
            x.fill(1)
        assert event.done()

    @pytest.mark.parametrize("bound", [False, True])
    def test_an_array_is_handed_from_stream_to_stream(self, machine, bound):
        x = hal.zeros(4)
        step, snapshots = add.bind(x, 1) if bound else lambda: add(x, 1), []
        for stream in [hal.Stream(priority=priority) for priority in ("low", "normal", "high")] * 2:
            with stream:
                step()
                snapshots.append(x[::-1].copy())
        assert [values(each)[0] for each in reversed(snapshots)] == [6, 5, 4, 3, 2, 1]

    def test_a_write_waits_for_a_read_on_another_stream(self, machine):
        x = hal.ones(4)
        with hal.Stream():
            y = x.copy()
        x.fill(2)
        assert (values(x), values(y)) == ([2] * 4, [1] * 4)

    def test_a_host_array_may_change_once_the_copy_returns(self, machine):
        host = np.ones(4)
        x = hal.array(host)
        host[:] = 2
        assert values(x) == [1] * 4

    def test_a_fault_follows_the_data_and_is_raised_once(self, machine):
        x, unrelated = hal.zeros(4), hal.zeros(4)
        with hal.Stream():
            poke(x, 4)
        assert values(unrelated) == [0] * 4
        with pytest.raises(IndexError, match="ref:0"):
            x.numpy()
        assert values(x) == [0] * 4


class TestThreads:
    def test_an_ended_threads_work_is_kept_and_its_stream_released(self, machine):
        x = hal.zeros(4)
        for _ in range(5):
            in_thread(add, x, 1)
        assert values(x) == [5] * 4
        x.device.synchronize()
        assert (machine.calls["create_stream"], machine.calls["destroy_stream"]) == (6, 5)

    def test_an_ended_threads_fault_is_not_lost(self, machine):
        in_thread(poke, hal.zeros(4), 9)
        hal.current_device().trim()
        with pytest.raises(IndexError, match="index 9"):
            hal.current_device().synchronize()

    def test_threads_share_the_pool(self, machine):
        def work(k):
            for _ in range(50):
                x = hal.full(4, k, device=f"ref:{k % 2}")
                add(x, 1)
                x.copy()  # Dropped while it is still being written.
                assert values(x.to("ref:0")) == [k + 1] * 4

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert [device.memory_stats().in_use for device in hal.devices("ref")] == [0, 0]


class TestMemory:
    @pytest.mark.parametrize("writer_lives", [True, False])
    def test_a_block_that_one_stream_still_writes_is_reused_by_another(self, machine, writer_lives):
        writer = hal.Stream()
        with writer:
            add(hal.zeros(4), 7)
        if not writer_lives:
            del writer
        mine = hal.ones(4)
        mine.device.synchronize()
        assert machine.calls["allocate"] == 1 and values(mine) == [1] * 4

    @pytest.mark.parametrize("kind", ["device", "shared"])
    def test_memory_is_released_only_after_its_work(self, machine, kind):
        with hal.Stream():
            add(hal.zeros(4, kind=kind), 1)
        hal.current_device().trim()
        hal.current_device().synchronize()
        assert machine.calls["free"] == 1

    def test_shared_memory_is_never_pooled(self, machine):
        handles = [hal.zeros(4, kind="shared").handle for _ in range(2)]
        assert handles[0] is not handles[1] and hal.current_device().memory_stats().cached == 0

    def test_a_freed_array_and_its_views_are_refused(self, machine):
        x = hal.zeros(8)
        view = x[4:]
        launch = add.bind(view, 1)
        add(view, 1)
        x.free()
        x.free()
        for use in (view.numpy, launch, lambda: add(view, 1), lambda: view.to("ref:1")):
            with pytest.raises(ValueError, match="freed"):
                use()
        x.device.synchronize()

    def test_the_cache_and_garbage_are_given_up_before_memory_runs_out(self, machine):
        hal.zeros(24 * KIB, np.uint8)
        gc.disable()
        try:
            cycle = [hal.zeros(32 * KIB, np.uint8)]
            cycle.append(cycle)
            del cycle
            assert not hal.zeros(64 * KIB, np.uint8).numpy().any()
        finally:
            gc.enable()

    def test_running_out_leaves_the_device_as_it_was(self, machine):
        kept = hal.ones(48 * KIB, np.uint8)
        before = kept.device.memory_stats()
        with pytest.raises(hal.OutOfMemoryError, match=r"ref:0.*49,152.*65,536"):
            kept.copy()
        assert kept.device.memory_stats() == before and kept.to("ref:1").numpy().all()


def uses_atomics(x):
    hal.atomic_add(x, 0, 1)


def uses_groups(x):
    hal.barrier()


def uses_print(x):
    print(end="")


def uses_float64(x):
    x[0] = np.float64(x[0]) / 3


class TestCapabilities:
    @pytest.mark.parametrize(
        ("capability", "use"),
        [
            *[(kind, lambda kind=kind: hal.empty(1, kind=kind)) for kind in ("pinned", "managed", "shared")],
            *[
                (f.__name__.removeprefix("uses_"), lambda f=f: hal.kernel(f)(hal.ones(1, np.float32), ndrange=1))
                for f in (uses_atomics, uses_groups, uses_print, uses_float64)
            ],
            ("host_atomics", lambda: hal.kernel(uses_atomics)(hal.ones(1, np.int32, kind="pinned"), ndrange=1)),
            ("stream_priorities", lambda: hal.Stream(priority="high")),
        ],
    )
    def test_a_missing_capability_is_refused_by_name(self, capability, use):
        with simulate(), hal.device("ref") as device:
            use()
            device.synchronize()
        with simulate(without=[capability]), hal.device("ref"), pytest.raises(hal.UnsupportedError, match=capability):
            use()

    @pytest.mark.parametrize("limit", ["max_group_size", "max_shared_memory", "max_private_memory"])
    def test_a_launch_past_a_limit_names_it(self, limit):
        @hal.kernel(ndrange=32, group=32)
        def greedy(x):
            mine, ours = hal.private(8, x.dtype), hal.shared(32, x.dtype)
            mine[0] = ours[hal.local_id()] = x[0]

        with simulate(**{limit: 16}), pytest.raises(ValueError, match=f"{limit} of ref:0 is 16"):
            greedy(hal.zeros(1, device="ref"))


def hand_over(x):
    with hal.Stream():
        return x.copy()


class TestInjectedFaults:
    @pytest.mark.parametrize(
        ("operation", "use"),
        [
            ("upload", lambda x: hal.array([1.0])),
            ("download", lambda x: x[::2].numpy()),
            ("copy", lambda x: x.astype(np.int8)),
            ("fill", lambda x: hal.zeros(4)),
            ("peer_copy", lambda x: x.to("ref:1")),
            ("load", lambda x: add(x, 0)),
            ("launch", lambda x: add(x, 0)),
            ("create_stream", hand_over),
            ("wait", hand_over),
            ("synchronize", lambda x: x.device.synchronize()),
            ("free", lambda x: (x.copy().shape, x.device.trim())),
        ],
    )
    def test_a_failed_call_leaks_nothing_and_can_be_repeated(self, machine, operation, use):
        x = hal.ones(4)
        machine.fail(operation)
        with pytest.raises(hal.BackendError, match=f"{operation} failed on ref:"):
            use(x)
        gc.collect()
        assert [device.memory_stats().in_use for device in hal.devices("ref")] == [256, 0]
        use(x)
        assert values(x) == [1] * 4
        x.free()
        for device in hal.devices("ref"):
            device.trim()
        assert machine.calls["free"] - (operation == "free") == machine.calls["allocate"]

    def test_a_failed_wait_does_not_lose_the_block_that_was_to_be_reused(self, machine):
        with hal.Stream():
            hal.zeros(4)
        machine.fail("wait")
        with pytest.raises(hal.BackendError):
            hal.ones(4)
        assert values(hal.ones(4)) == [1] * 4 and machine.calls["allocate"] == 1

    def test_a_passing_shortage_is_retried_and_a_lasting_one_reported(self):
        with simulate(faults={"allocate": None}) as machine:
            hal.empty(4, device="ref")
            machine.fail("allocate", times=None, device=1)
            hal.empty(4 * KIB, device="ref:0")
            with pytest.raises(hal.OutOfMemoryError, match="ref:1"):
                hal.empty(4, device="ref:1")

    def test_a_chosen_error_at_a_chosen_call(self, machine):
        machine.fail("fill", KeyError("mine"), after=1, times=2)
        x = hal.zeros(1)
        for _ in range(2):
            with pytest.raises(KeyError, match="mine"):
                x.fill(1)
        x.fill(2)
        assert x.item() == 2
