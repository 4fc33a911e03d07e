"""The `hal` command. It exits with 0 on success, 1 if a case failed, and 2 if it could not do what was asked."""

from __future__ import annotations

import argparse
import dataclasses
import json
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import hal_core as hal
from hal_core import conformance
from hal_core.conformance.runner import TIMEOUT
from hal_core.transport.report import describe_machine

_STDOUT = "-"
_MARKS = {"passed": ".", "skipped": "s", "failed": "F", "crashed": "C", "hung": "H"}
_MARKS_A_LINE = 70


def _emit(destination: str | None, data: Any, text: str) -> None:
    """Print `text` and write `data` as JSON where asked. JSON on standard output replaces the text."""
    encoded = json.dumps(data, indent=2, default=sorted)
    print(encoded if destination == _STDOUT else text)
    if destination not in (None, _STDOUT):
        Path(destination or "").write_text(encoded + "\n")


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _device_lines(device: hal.Device) -> Iterator[str]:
    info = device.info
    place = f", PCI {info.pci_address}" if info.pci_address else ""
    yield f"  {device}  {info.name} ({info.architecture}), {_size(info.memory)}{place}"
    yield f"    compute units: {info.compute_units}, wave size: {info.wave_size}"
    yield (
        f"    limits: {info.max_group_size} items and {_size(info.max_shared_memory)} of shared memory a group, "
        f"{_size(info.max_private_memory)} of private memory an item"
    )
    yield f"    capabilities: {', '.join(sorted(info.capabilities)) or 'none'}"


def _info(options: argparse.Namespace) -> int:
    versions = {"version": metadata.version("hal-core"), "python": platform.python_version()}
    lines, backends = ["hal-core {version} on Python {python}".format(**versions)], []
    for status in hal.backends():
        devices = hal.devices(status.name) if status.functional else []
        state = "functional" if status.functional else "not functional" if status.loaded else "not loaded"
        lines += ["", f"{status.name}: {state}", *([f"  {status.reason}"] if status.reason else [])]
        lines += [line for device in devices for line in _device_lines(device)]
        lines += [f"  {name}: {found}" for name, found in status.libraries.items()]
        described = [{"device": str(device)} | dataclasses.asdict(device.info) for device in devices]
        backends.append(dataclasses.asdict(status) | {"devices": described})
    try:
        default = str(hal.device())
        lines += ["", f"default device: {default}"]
    except hal.DeviceUnavailableError as error:
        default = None
        lines += ["", f"no default device: {error}"]
    _emit(options.json, versions | {"default": default, "backends": backends}, "\n".join(lines))
    return 0


def _topology(options: argparse.Namespace) -> int:
    _emit(options.json, *describe_machine(_size))
    return 0


def _bench(options: argparse.Namespace) -> int:
    from hal_core import bench

    if not options.seconds > 0:
        raise ValueError(f"--seconds must be positive, not {options.seconds}")
    device = hal.device(options.device)
    figures = list(bench.measure(device, options.seconds))
    data = {"device": str(device), "name": device.info.name, "figures": list(map(dataclasses.asdict, figures))}
    _emit(options.json, data, bench.table(device, figures))
    return 0


class _Progress:
    """A mark for each result, on standard error."""

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0

    def __call__(self, result: conformance.Result) -> None:
        self.done += 1
        full = self.done % _MARKS_A_LINE == 0 or self.done == self.total
        print(_MARKS[result.status], end=f" {self.done}/{self.total}\n" if full else "", file=sys.stderr, flush=True)


def _certify(options: argparse.Namespace) -> int:
    cases = conformance.select(options.only, options.large)
    if options.list:
        listed = [{"name": case.name, "needs": case.needs, "large": case.large} for case in cases]
        _emit(options.json, listed, "\n".join(case.name for case in cases))
        return 0
    if options.device is None:
        raise ValueError("name the device to certify, as in `hal certify cpu`: `hal info` lists them")
    report = conformance.certify(
        options.device,
        only=options.only,
        large=options.large,
        plugins=options.plugin,
        jobs=options.jobs,
        timeout=options.timeout,
        fail_fast=options.fail_fast,
        resume=options.resume,
        progress=_Progress(len(cases)),
    )
    print(file=sys.stderr)
    _emit(options.json, report.as_json(), str(report))
    return 0 if report.passed else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hal", description="Inspect, time and certify compute devices.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", nargs="?", const=_STDOUT, metavar="FILE", help="write JSON to FILE, or print it")
        added.set_defaults(run=run)
        return added

    command("info", _info, "list each backend and its devices, or why it has none")
    command("topology", _topology, "show the processors, their memory and the links between devices")
    add = command("bench", _bench, "time launches, kernels, BLAS and transfers on a device").add_argument
    add("device", nargs="?", metavar="DEVICE", help="such as cpu, rocm:1 or gpu (default: the best)")
    add("--seconds", type=float, default=0.3, metavar="S", help="how long to time each figure (%(default)g)")
    add = command("certify", _certify, "run the conformance suite on a device").add_argument
    add("device", nargs="?", metavar="DEVICE", help="such as cpu, rocm:1 or gpu")
    add("--large", action="store_true", help="add the cases that need gigabytes or over 2**32 items")
    add("--only", action="append", default=[], metavar="PATTERN", help="a part of a case's name, or a glob; repeatable")
    add("--list", action="store_true", help="show the cases' names and run nothing")
    add("--fail-fast", action="store_true", help="stop at the first failure")
    add("--resume", metavar="FILE", help="add each result to FILE, and do not repeat the cases that passed there")
    add("--jobs", type=int, metavar="N", help="worker processes (default: one a core, up to 4)")
    add("--timeout", type=float, default=TIMEOUT, metavar="S", help="seconds until a case counts as hung (%(default)g)")
    add("--plugin", action="append", default=[], metavar="MODULE", help="register MODULE or MODULE:OBJECT; repeatable")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        status: int = options.run(options)
    except (hal.HalError, OSError, ValueError) as error:
        print(f"hal: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
