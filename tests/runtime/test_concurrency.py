"""Faults, output and start-up when other threads, forks or the end of the process get in between."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import hal_core as hal


@hal.kernel(ndrange=1)
def pick(out, weights: hal.Const, at):
    out[0] = weights[at]


def in_thread(function):
    outcome = []

    def run():
        try:
            outcome.append(function())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return outcome[0]


def test_a_fault_stays_with_its_thread_though_weights_are_shared():
    with hal.testing.simulate():
        weights, mine, theirs = (hal.ones(2, device="ref") for _ in range(3))
        pick(weights, mine, 0)  # Computed here too, but checked by a wait before the fault.
        weights.device.synchronize()
        pick(mine, weights, 9)
        assert in_thread(lambda: pick(theirs, weights, 1) or theirs[0].item()) == 1
        with pytest.raises(IndexError):
            mine.numpy()


def test_another_threads_wait_for_the_device_does_not_use_up_a_fault():
    with hal.testing.simulate():
        out = hal.ones(2, device="ref")
        pick(out, out.copy(), 9)
        assert isinstance(in_thread(out.device.synchronize), IndexError)
        with pytest.raises(IndexError):
            out.numpy()
        out.device.synchronize()


def test_streams_that_pass_an_array_along_do_not_keep_each_other_alive():
    with hal.testing.simulate():
        x, weights, queues = hal.ones(2, device="ref"), hal.ones(2, device="ref"), []
        for _ in range(50):
            with hal.Stream("ref") as stream:
                pick(x, weights, 0)
            queues.append(weakref.ref(stream._owner.queue))
        del stream
        x.device.synchronize()
        gc.collect()
        assert sum(queue() is not None for queue in queues) < 5


def test_output_and_a_fault_that_nobody_waited_for_appear_at_exit(sandbox):
    script = """
        import hal_core as hal
        @hal.kernel(ndrange=1)
        def talk(x):
            print("hello")
            x[5] = 1
        talk(hal.ones(1, device="ref"))
    """
    done = sandbox.python(sandbox.write("late.py", script))
    assert done.stdout == "hello\n"
    assert "at exit, IndexError" in done.stderr


def test_a_child_forked_during_another_threads_first_launch_can_launch(sandbox):
    script = """
        import os, signal, threading, time
        @hal.kernel(ndrange=1)
        def one(x):
            x[0] = 1
        thread = threading.Thread(target=one, args=(np.zeros(1),))
        thread.start()
        time.sleep(0.01)
        if not (child := os.fork()):
            signal.alarm(60)
            one(x := np.zeros(1, np.float32))
            os._exit(int(x[0]))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert sandbox.run(script) == "1"


def test_a_backend_whose_streams_fail_hides_no_other(sandbox):
    script = """
        from hal_core.plugin import Backend, DeviceInfo
        class Odd(Backend):
            name = "odd"
            def devices(self):
                return [DeviceInfo("odd", "none", 1)]
            def streams(self, index):
                raise OSError("no queues")
            @hal.hookimpl
            def hal_backends(self):
                return [self]
        hal.register(Odd())
        print({each.name: each.reason for each in hal.backends()}["odd"], hal.devices()[0].backend != "odd")
    """
    assert sandbox.run(script) == "OSError: no queues True"


def test_a_strided_transfer_needs_no_room_for_a_second_copy():
    host = np.arange(300 * 300, dtype=np.float64).reshape(300, 300)
    with hal.testing.simulate(memory=1 << 20):
        x = hal.empty(host.shape, device="ref")
        hal.copy(x.T, host)
        assert np.array_equal(x.T.numpy(), host)


def test_a_0d_array_compares_as_its_number_and_a_larger_one_refuses():
    x = hal.array([0, 2], device="ref")
    assert x[0] == 0 and x[1] != 0 and x[0] < x[1] and 2 in x and f"{x[1]:.1f}" == "2.0"
    with pytest.raises(ValueError, match="neither true nor false"):
        assert x == 0


def test_a_deep_copy_keeps_views_together():
    x = hal.zeros(4, device="cpu")
    whole, part = copy.deepcopy((x, x[2:]))
    part.fill(1)
    assert (whole.numpy().tolist(), x.numpy().any()) == ([0, 0, 1, 1], False)


def test_ctrl_c_in_a_streams_finaliser_reaches_the_program_once(sandbox):
    script = """
        def interrupted(stream):
            raise KeyboardInterrupt

        stream = hal.Stream("ref")
        stream.device.streams.record = interrupted
        try:
            del stream
            print(len([str(k) for k in range(100)]), "steps ran")
        except KeyboardInterrupt:
            print("arrived")
        del hal.device("ref").streams.record
    """
    assert sandbox.run(script) == "arrived"


FORK_DURING_A_KERNEL = """
    import os, signal, sys, threading
    from hal_core.system import forking

    @hal.kernel(ndrange=2, group=2)
    def twice(x):
        hal.barrier()
        if hal.local_id() == 0:
            print("in the kernel")
        x[hal.local_id()] *= 2

    class Stop:
        def write(self, text):
            entered.set()
            resume.wait()

    entered, resume, x = threading.Event(), threading.Event(), hal.ones(2, device="ref")
    sys.stdout, thread = Stop(), threading.Thread(target=lambda: (twice(x), x.numpy()))
    thread.start()
    entered.wait()
    {before}
    if not (child := os.fork()):
        signal.alarm(60)
        sys.stdout = sys.__stdout__
        {in_child}
        twice(y := hal.ones(2, device="ref"))
        os._exit(int(y.numpy().sum()))
    resume.set()
    thread.join()
    sys.stdout = sys.__stdout__
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4 and x.numpy().tolist() == [2, 2]
"""


def test_a_fork_waits_for_another_threads_kernel_on_ref(sandbox):
    before = "os.register_at_fork(before=resume.set)"
    sandbox.run(FORK_DURING_A_KERNEL.format(before=before, in_child="assert x.numpy().tolist() == [2, 2]"))


def test_a_kernel_on_ref_that_outlasts_that_wait_is_a_fault_in_the_child(sandbox):
    in_child = 'with raises(hal.KernelError, "when this process forked"): x.numpy()'
    sandbox.run(FORK_DURING_A_KERNEL.format(before="forking._MAX_WAIT = 0", in_child=in_child))


def test_a_child_keeps_the_locks_of_the_forking_thread_and_no_others(sandbox):
    sandbox.run("""
        import os, signal, threading
        from hal_core.plugin import ForkSafeLock

        ours, theirs = ForkSafeLock(), ForkSafeLock()
        holder = threading.Thread(target=theirs.__enter__)
        holder.start()
        holder.join()
        with ours:
            if child := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            signal.alarm(60)
            with theirs:
                rival = threading.Thread(target=ours.__enter__)
                rival.start()
                rival.join(0.05)
                assert rival.is_alive()
        rival.join()
    """)
