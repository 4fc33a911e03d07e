"""`hal.Mirrored` on the host, and when a transfer fails. The conformance suite has it on each device."""

import pickle
import threading

import numpy as np
import pytest

import hal_core as hal


@pytest.fixture
def machine():
    with hal.testing.simulate() as simulation:
        yield simulation


@pytest.fixture
def m(machine):
    return hal.Mirrored(np.arange(4.0), "ref")


@pytest.mark.parametrize("operation", ["allocate", "upload"])
def test_a_failed_upload_is_made_again(machine, m, operation):
    machine.fail(operation, hal.BackendError(operation, 1, "injected"))
    with pytest.raises(hal.BackendError):
        hal.blas.scal(2, m)
    assert m.read().tolist() == [0, 1, 2, 3] and m.transfers == 0
    assert hal.blas.scal(2, m).read().tolist() == [0, 2, 4, 6] and m.transfers == 2


def test_a_failed_upload_of_one_leaves_the_others_host_copy_fresh(machine, m):
    other = hal.Mirrored(np.ones(4), "ref")
    machine.fail("upload", after=1)
    with pytest.raises(hal.BackendError):
        hal.blas.swap(m, other)
    assert other.read().all() and m.read()[3] == 3 and machine.calls["download"] == 0


def test_a_failed_download_is_made_again(machine, m):
    hal.blas.scal(2, m)
    machine.fail("download", times=2)
    for use in (m.read, m.write().__enter__):
        with pytest.raises(hal.BackendError):
            use()
    assert m.read().tolist() == [0, 2, 4, 6] and m.transfers == 2


def test_a_refused_call_moves_nothing(m):
    with pytest.raises(ValueError, match="shape"):
        hal.blas.axpy(2, m[1:], m)
    assert m.read()[1] == 1 and m.transfers == 0


def test_the_host_copy_is_writable_only_inside_write():
    source = np.arange(4.0)
    m = hal.Mirrored(source, "ref")
    with m.write() as values:
        values[0] = 9
    for view in (values, m.read(), np.asarray(m)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    assert source[0] == 0 and m.numpy()[0] == 9


def test_a_write_that_raises_still_reaches_the_device(m):
    assert float(hal.blas.asum(m)) == 6
    with pytest.raises(KeyError), m.write() as values:
        values[0] = 4
        raise KeyError
    assert float(hal.blas.asum(m)) == 10


def test_inside_write_the_device_may_read_but_not_write(m):
    with m.write() as values:
        assert float(hal.blas.asum(m)) == 6
        values[0] = 4
        with pytest.raises(hal.HalError, match="inside its own write"):
            hal.blas.scal(2, m)
    assert float(hal.blas.asum(m)) == 10


def test_it_is_accepted_wherever_an_array_is(m):
    assert hal.device_of(m) is hal.device("ref") and float(hal.sum(m)) == 6
    assert hal.array(m, device="cpu").numpy()[3] == 3 and not hal.asarray(m).writable
    hal.copy(m[:2], m[2:])
    m[3:].fill(7)
    assert m.read().tolist() == [2, 3, 2, 7] and int(m[3]) == 7
    assert hal.sigmoid(m, out=m) is m and m.read()[0] == pytest.approx(1 / (1 + np.exp(-2)))
    assert hal.Generator(1, "ref").random(out=m) is m
    assert (m.read() == hal.Generator(1, "ref").random(4).numpy()).all()


def read_is_stuck(written, read, call, *arguments):
    """Whether `read` cannot be read while another thread's call waits for the end of `written.write()`."""
    calling, reading = threading.Thread(target=call, args=arguments), threading.Thread(target=read.read)
    with written.write():
        calling.start()
        calling.join(0.2)
        reading.start()
        reading.join(5)
        stuck = reading.is_alive()
    calling.join()
    return stuck


def test_a_read_of_one_mirror_does_not_hold_the_lock_of_another(m):
    """Otherwise `a[...] = b` and `b[...] = a` in two threads could each wait for the other."""
    other = hal.Mirrored(np.ones(4), "ref")
    stuck = read_is_stuck(other, m, m.__setitem__, ..., other)
    assert not stuck and m.read().all()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_no_axes_or_no_elements(shape):
    m = hal.Mirrored(np.ones(shape), "ref")
    assert np.array_equal(hal.blas.scal(2, m).read(), np.full(shape, 2))


def test_it_cannot_be_pickled(m):
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(m)


def test_a_call_that_waits_for_one_mirror_leaves_its_others_free(m):
    """Otherwise a thread that reads `b` inside `a.write()` and one that calls `axpy(1, a, b)` wait for each other."""
    y = hal.Mirrored(np.zeros(4), "ref")
    hal.blas.dot(m, y)  # Allocating would wait too, but for one lock at a time.
    for written, read in ((m, y), (y, m)):
        assert not read_is_stuck(written, read, hal.blas.axpy, 1, m, y)
    assert y.read().tolist() == [0, 2, 4, 6]


def test_a_forked_child_does_not_wait_for_its_parents_threads(sandbox):
    sandbox.run("""
        import os, signal, threading

        theirs, ours = hal.Mirrored(np.ones(2), "cpu"), hal.Mirrored(np.ones(2), "cpu")
        block = theirs.write()
        holder = threading.Thread(target=block.__enter__)
        holder.start()
        holder.join()
        with ours.write():
            child = os.fork()
        if not child:
            signal.alarm(10)
            for m in (theirs, ours):
                m.fill(2)
            os._exit(int(theirs.read().sum() + ours.read().sum()))
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != 8)
    """)


def test_a_refused_assignment_moves_nothing(m):
    other = hal.Mirrored(np.ones(3), "ref")
    for key, value in ((..., np.ones(3)), (..., other), (9, other[0]), (0, "text")):
        with pytest.raises((ValueError, IndexError)):
            m[key] = value
    assert m.read()[1] == 1 and m.transfers == other.transfers == 0


def test_an_element_acts_as_its_number(m):
    two = hal.array(2.0, device="ref")
    assert m[2] == 2 and not m[2] != 2 and m[2] == m[::2][1] and two == m[2] and np.float32(2) == m[2]
    assert m[1] < 2 and m[2] <= two and 4 > m[3] and m[3] >= m[2] and 3 in m and f"{m[1]:.1f}" == "1.0"
    assert float(m[hal.blas.iamax(m, hal.Mirrored(0, "ref"))]) == 3
    assert m in {m} and m[:] not in {m} and f"{m}" == repr(m)


@pytest.mark.parametrize(
    ("words", "use"),
    [("no length", lambda m: list(m[0])), ("index", lambda m: range(m[0]))],
)
def test_what_an_array_refuses_a_mirror_refuses(m, words, use):
    with pytest.raises(TypeError, match=words):
        use(m)
