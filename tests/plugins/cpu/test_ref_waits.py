"""`ref` reports an item that waits in a loop for another of its group, and lets the loops that end anywhere pass."""

import numpy as np
import pytest

import hal_core as hal

from .test_ref import failure, line_of, zeros

LOCK, TOTAL, NEXT, SERVING, FLAG, SPINS = range(6)


def load(state, at):
    return hal.atomic_add(state, at, 0)


def critical(state):
    hal.atomic_exchange(state, TOTAL, load(state, TOTAL) + 1)


@hal.kernel
def on_global(pattern, state):
    pattern(state, hal.local_id())


@hal.kernel
def on_shared(pattern, out):
    state = hal.shared(6, out.dtype)
    if hal.local_id() == 0:
        for k in range(6):
            state[k] = 0
    hal.barrier()
    pattern(state, hal.local_id())
    hal.barrier()
    if hal.local_id() == 0:
        hal.atomic_add(out, TOTAL, state[TOTAL])


def spin_lock(state, me):
    while hal.atomic_cas(state, LOCK, 0, 1) != 0:
        pass
    critical(state)
    hal.atomic_exchange(state, LOCK, 0)


def lock_by_exchange_that_counts_its_spins(state, me):
    spins = 0
    while hal.atomic_exchange(state, LOCK, 1):
        spins += 1
        hal.atomic_add(state, SPINS, 1)
    hal.atomic_exchange(state, LOCK, 0)


def lock_with_backoff(state, me):
    delay, idle = 1, 0
    while hal.atomic_or(state, LOCK, 1):
        for k in range(delay):
            idle += k
        delay = min(2 * delay, 8) + 0 * idle
    hal.atomic_and(state, LOCK, 0)


def acquire(state):
    while True:
        while load(state, LOCK):
            pass
        if hal.atomic_cas(state, LOCK, 0, 1) == 0:
            return


def lock_in_a_helper(state, me):
    acquire(state)
    hal.atomic_exchange(state, LOCK, 0)


def lock_that_is_released_after_a_break(state, me):
    swap = hal.atomic_cas
    while True:
        if swap(state, LOCK, 0, me + 1) == 0:
            break
    hal.atomic_exchange(state, LOCK, 0)


def lock_in_a_work_queue(state, me):
    while hal.atomic_add(state, NEXT, 1) < 10:
        spin_lock(state, me)


def ticket_lock(state, me):
    ticket = hal.atomic_add(state, NEXT, 1)
    while load(state, SERVING) != ticket:
        pass
    hal.atomic_add(state, SERVING, 1)


def turns_within_one_iteration(state, me):
    done = False
    while not done:
        if load(state, SERVING) % hal.group_size() == hal.group_size() - 1 - me:
            hal.atomic_add(state, SERVING, 1)
            done = True


def flag_from_an_earlier_item(state, me):
    if me == 0:
        hal.atomic_exchange(state, FLAG, 1)
    else:
        hal.atomic_add(state, TOTAL, 1)
        while not load(state, FLAG):
            pass


def flag_from_a_later_item(state, me):
    if me == 0:
        hal.atomic_add(state, TOTAL, 1)
        while not load(state, FLAG):
            pass
    hal.atomic_exchange(state, FLAG, 1)


def flag_that_is_set_after_a_barrier(state, me):
    while me == 0 and not load(state, FLAG):
        pass
    hal.barrier()
    hal.atomic_exchange(state, FLAG, 1)


def flags_both_ways(state, me):
    while not load(state, FLAG + me % 2):
        pass
    hal.atomic_exchange(state, SPINS - me % 2, 1)


def barrier_made_of_a_count(state, me):
    hal.atomic_add(state, TOTAL, 1)
    while load(state, TOTAL) < hal.group_size():
        pass


WAITS = (
    *(spin_lock, lock_by_exchange_that_counts_its_spins, lock_with_backoff, lock_in_a_helper),
    *(lock_that_is_released_after_a_break, lock_in_a_work_queue, ticket_lock, turns_within_one_iteration),
    *(flag_from_an_earlier_item, flag_from_a_later_item, flag_that_is_set_after_a_barrier, flags_both_ways),
    barrier_made_of_a_count,
)


@pytest.mark.parametrize("pattern", WAITS)
@pytest.mark.parametrize("kernel", [on_global, on_shared], ids=["global", "shared"])
def test_a_wait_within_a_group_is_a_deadlock(kernel, pattern):
    for ndrange, group in ((2, 2), (15, 5)):
        message = failure(hal.KernelError, kernel, pattern, zeros(6), ndrange=ndrange, group=group)
        assert "deadlock: work-item" in message and "while " in message


def test_the_message_names_the_loop_and_what_ends_it_though_the_kernel_has_no_groups():
    @hal.kernel
    def locked(state):
        spin_lock(state, 0)

    message = failure(hal.KernelError, locked, zeros(6, np.float32), ndrange=2)
    assert "work-item 1 waits in this loop, and work-item 0 of the same group ends the wait" in message
    assert (
        f"{__file__}:{line_of(spin_lock, 'exchange')}" in message and f"line {line_of(spin_lock, 'while')}" in message
    )


def retry_with_the_value_found(state, me):
    seen = load(state, TOTAL)
    while (now := hal.atomic_cas(state, TOTAL, seen, seen + 1)) != seen:
        seen = now


def retry_with_a_new_load(state, me):
    while True:
        seen = load(state, TOTAL)
        if hal.atomic_cas(state, TOTAL, seen, seen + 1) == seen:
            break


def locking_once(state, work):
    done = False
    while not done:
        if hal.atomic_cas(state, LOCK, 0, 1) == 0:
            work(state)
            hal.atomic_exchange(state, LOCK, 0)
            done = True


def lock_within_one_iteration(state, me):
    locking_once(state, critical)


def slowly(state):
    for _ in range(40):
        load(state, FLAG)
    retry_with_a_new_load(state, 0)


def such_locks_in_two_branches_around_loops(state, me):
    if me % 2:
        locking_once(state, slowly)
    else:
        locking_once(state, slowly)


def such_a_lock_again_and_again(state, me):
    for _ in range(3):
        locking_once(state, slowly)
        hal.atomic_add(state, SPINS, 1)
    hal.atomic_sub(state, TOTAL, 2)


def work_queue(state, me):
    hal.atomic_add(state, SPINS, 1)
    while hal.atomic_add(state, NEXT, 1) < hal.group_size():
        retry_with_a_new_load(state, me)


def take_a_job(state):
    if (job := hal.atomic_add(state, NEXT, 1)) >= 200:
        hal.atomic_exchange(state, FLAG, 1)
    elif job < hal.group_size():
        hal.atomic_add(state, TOTAL, 1)


def work_until_a_flag_is_set(state, me):
    while not load(state, FLAG):
        take_a_job(state)


def queue_that_waits_for_the_jobs_in_hand(state, me):
    job, left = hal.atomic_add(state, NEXT, 1), 70
    while load(state, TOTAL) < hal.group_size():
        left -= job < hal.group_size()
        if left == 0:
            hal.atomic_add(state, TOTAL, 1)
            job, left = hal.atomic_add(state, NEXT, 1), 70


def search_that_another_may_cut_short(state, me):
    k = 0
    while k < 300 and not load(state, FLAG):
        k += 1
    hal.atomic_exchange(state, FLAG, 1)
    hal.atomic_add(state, TOTAL, 1)


def tries_counted_in_memory(state, me):
    tries = hal.private(2, np.int64)
    tries[0] = tries[1] = 0
    while not load(state, FLAG) and tries[0] == 0:
        tries[1] += 1
        tries[0] += tries[1] // 100
    hal.atomic_exchange(state, FLAG, 1)
    hal.atomic_add(state, TOTAL, 1)


def wait_that_ends_itself_through_a_view(state, me):
    k, view = 0, state[FLAG:]
    while not load(state, FLAG):
        k += 1
        if k == 100:
            hal.atomic_exchange(view, 0, 1)
    hal.atomic_add(state, TOTAL, 1)


def flag_that_is_set_before_a_barrier(state, me):
    if me == 1:
        hal.atomic_exchange(state, FLAG, 1)
    hal.barrier()
    while not load(state, FLAG):
        pass
    hal.atomic_add(state, TOTAL, 1)


def lock_that_one_item_of_each_group_takes(state, me):
    if me == 0:
        acquire(state)
    hal.barrier()
    retry_with_a_new_load(state, me)
    hal.barrier()
    if me == 1:
        hal.atomic_exchange(state, LOCK, 0)


FOR_ONE_GROUP = (work_queue, work_until_a_flag_is_set, queue_that_waits_for_the_jobs_in_hand)
LEGAL = (
    *(retry_with_the_value_found, retry_with_a_new_load, lock_within_one_iteration),
    *(such_locks_in_two_branches_around_loops, search_that_another_may_cut_short, tries_counted_in_memory),
    *(wait_that_ends_itself_through_a_view, flag_that_is_set_before_a_barrier, lock_that_one_item_of_each_group_takes),
    such_a_lock_again_and_again,
    *FOR_ONE_GROUP,
)


@pytest.mark.parametrize("pattern", LEGAL)
@pytest.mark.parametrize("kernel", [on_global, on_shared], ids=["global", "shared"])
def test_a_loop_that_ends_on_any_device_passes(kernel, pattern):
    for ndrange, group in ((2, 2), (15, 5)):
        kernel(pattern, state := zeros(6), ndrange=ndrange, group=group)
        assert state[TOTAL].item() == (group if pattern in FOR_ONE_GROUP and kernel is on_global else ndrange)


def test_groups_that_all_wait_for_one_another_go_on():
    @hal.kernel(ndrange=12, group=3)
    def meet(state):
        if hal.local_id() == 0:
            hal.atomic_add(state, NEXT, 1)
        hal.barrier()
        while load(state, NEXT) < hal.num_groups():
            pass
        lock_within_one_iteration(state, 0)

    meet(state := zeros(6))
    assert state[TOTAL].item() == 12
