"""Judges devices by CPython, on a module from `integer_kernels`.

A fault leaves all of a launch's outputs unspecified, and any item's may be the one that is raised. So the items that
must not fault are launched together and their values compared, and then each kind of fault on each line gets a launch
in which one item has it.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

import hal_core as hal

from .cpython import Oracle
from .integer_kernels import launches
from .joins import LeftOut
from .verdicts import Verdict, loaded

JUDGED = [*range(12), 14, 15, 127, 128, 255, 256, 259]
"""The items that run, of those that a range has. The last ids lie at the ends of int8 and uint8."""


class Trial(NamedTuple):
    """A launch, the outcome of each item that is on in it, and the item that must or may fault, if there is one."""

    arguments: dict
    outcomes: dict
    suspect: int | None = None


def plan(text):
    """The trials for a module, and a count of its items by what is asked of them."""
    trials, counts, tried = [], Counter(), set()
    oracle = Oracle(text, next(launches(text)))
    for arguments in launches(text):
        clean, suspects = {}, {}
        for item in (item for item in JUDGED if item < oracle.size):
            try:
                outcome = oracle.outcome(item, arguments)
            except LeftOut as reason:
                counts[f"left out: {reason}"] += 1
                continue
            if not (outcome.error or outcome.may_overflow):
                clean[item] = outcome
                counts[f"values {outcome.basis}"] += 1
            elif (kind := outcome[1:]) in tried:
                counts["not launched: another item has the same fault on the same line"] += 1
            else:
                tried.add(kind)
                suspects[item] = outcome
                either = "may raise OverflowError: a live variable does not fit a join, but is not read"
                counts[either if outcome.may_overflow else f"{outcome.error.__name__} {outcome.basis}"] += 1
        trials += [Trial(arguments, clean)] * bool(clean)
        trials += [Trial(arguments, clean | {item: outcome}, item) for item, outcome in suspects.items()]
    return trials, counts


def _inputs(trial, item):
    values = {name: x[item] if name.startswith("x_") else x for name, x in trial.arguments.items() if name[:2] != "on"}
    return ", ".join(f"{name}={x}" for name, x in {"i": item, **values}.items() if np.ndim(x) == 0)


def _mismatch(kernel, trial, device):
    """A verdict on one launch, or None if the device does as it must."""
    on = np.isin(range(len(trial.arguments["on"])), list(trial.outcomes))
    arguments = {name: hal.array(x) if np.ndim(x) else x for name, x in (trial.arguments | {"on": on}).items()}
    suspect = trial.outcomes.get(trial.suspect)
    wanted = suspect and suspect.error
    why = f"{_inputs(trial, trial.suspect)}: {wanted.__name__} at line {suspect.line} {suspect.basis}" if wanted else ""
    try:
        kernel(**arguments, ndrange=len(on))
        device.synchronize()
    except Exception as error:
        if type(error) is wanted or (type(error) is OverflowError and suspect and suspect.may_overflow):
            return None
        name = f"raises {type(error).__name__}" + (f" for {wanted.__name__}" if wanted else "")
        return Verdict(name, f"{why or _inputs(trial, min(trial.outcomes)) + ' and other items'}\n{error}")
    if wanted:
        return Verdict(f"misses {wanted.__name__}", why)
    for name in (name for name in arguments if name.startswith("out_")):
        expected, got = trial.arguments[name].copy(), arguments[name].numpy()
        for item, outcome in trial.outcomes.items():
            expected[:, item] = outcome.columns[name]
        for row, item in np.argwhere(got != expected):
            basis = trial.outcomes[item].basis if on[item] else "as this item is off"
            found = f"{name}[{row}, i] is {got[row, item]}, and must be {expected[row, item]} {basis}"
            return Verdict("differs", f"{_inputs(trial, item)}: {found}")
    return None


def _verdict(kernel, trials, name):
    with hal.device(name):
        for trial in trials:
            if mismatch := _mismatch(kernel, trial, hal.current_device()):
                return mismatch
    equal = any(trial.suspect is None for trial in trials)
    faulted = any(outcome.error for trial in trials for outcome in trial.outcomes.values())
    names = ["equal"] * equal + ["faulted alike"] * faulted
    return Verdict(", and on other inputs ".join(names) or "left out: no item has one right outcome", agreed=True)


def judge(text, devices):
    """A verdict for each device from one run in CPython, and a count of the work-items by what was asked of them."""
    trials, counts = plan(text)
    with loaded(text) as module:
        return [_verdict(module["kernel"], trials, device) for device in devices], counts
