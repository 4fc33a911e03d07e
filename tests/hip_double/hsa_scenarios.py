"""What test_rocm_topology.py runs, each in a process of its own: `python hsa_scenarios.py NAME [VALUE ...]`."""

import ctypes
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import control
import numpy as np
import pytest
from scenarios import in_child, saxpy, settle

import hal_core as hal
from hal_core.plugin import Link, MemoryPool, PointerInfo

GIB = 1 << 30


def describes_agents():
    """On gfx942, gfx1100 and gfx1201, with three NUMA nodes."""
    machine = hal.topology("rocm")
    assert not machine.unavailable
    assert [(str(gpu.device), gpu.name, gpu.pci_address, gpu.numa_node) for gpu in machine.gpus] == [
        ("rocm:0", "HIP double 0", "0000:10:00.0", 0),
        ("rocm:1", "HIP double 1", "0000:11:00.0", 1),
        ("rocm:2", "gfx1201", "0000:12:00.0", 2),
    ]
    coarse, fine = MemoryPool(16 * GIB, "coarse"), MemoryPool(16 * GIB, "fine")
    assert [gpu.pools for gpu in machine.gpus] == [(fine, coarse), (coarse,), (coarse,)]
    host = {cpu.numa_node: cpu.pools for cpu in machine.cpus}
    assert [host[node] for node in range(3)] == [(MemoryPool(64 * GIB, "fine"), MemoryPool(64 * GIB, "coarse"))] * 3


def links_every_pair():
    """On three CDNA cards and three RDNA ones, which take turns between two sockets."""
    near, far, wide = Link("xGMI", 1, True), Link("xGMI", 2, True), Link("PCIe", 3, True)
    direct = {(0, 1): far, (0, 2): near, (1, 2): far, (3, 4): wide, (3, 5): Link("PCIe", 2, True), (4, 5): wide}
    devices = hal.devices("rocm")
    for a in devices:
        assert hal.link(a, "cpu") == hal.link("cpu", a) == Link("PCIe", 1, True)
        x = hal.array(np.arange(4) + a.index, device=a)
        for b in set(devices) - {a}:
            link = direct.get(tuple(sorted((a.index, b.index))), Link("host", 2, False))
            assert hal.link(a, b) == link, (a, b, hal.link(a, b))
            control.fail("hipDeviceEnablePeerAccess" if not link.peer_access else "hipHostMalloc")
            assert x.to(b).numpy()[0] == a.index and not control.failed()


def matches(*places):
    """Each GPU that HSA lists, as "PCI address=HIP's index", with nothing after the sign for a hidden one."""
    gpus = hal.topology("rocm").gpus
    assert sorted(f"{gpu.pci_address}={gpu.device.index if gpu.device else ''}" for gpu in gpus) == sorted(places), gpus
    for gpu in gpus:
        if gpu.device:
            x = hal.empty(8, device=gpu.device)
            assert gpu.device.info.pci_address == gpu.pci_address and hal.pointer_info(x.handle).device is gpu.device


def starts_late_and_once():
    x = hal.array(np.ones(8), device="rocm:0")
    saxpy(x, 1.0, x, ndrange=8)
    assert x.to("rocm:1").numpy()[0] == 2 and hal.backends() and control.hsa_starts() == 0
    together = threading.Barrier(12)
    questions = (lambda: hal.topology("rocm"), lambda: hal.link("rocm:0", "cpu"), lambda: hal.pointer_info(x.handle))
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda ask: (together.wait(), ask())[1], questions * 4))
    assert answers == answers[:3] * 4 and control.hsa_starts() == 1


def is_left_alone_in_a_forked_child():
    x = hal.empty(8, device="rocm:0")
    hal.topology("rocm")

    def child():
        assert "fork" in hal.topology("rocm").unavailable["rocm"]
        with pytest.raises(hal.DeviceUnavailableError, match="fork"):
            hal.pointer_info(x)

    assert in_child(child)


def locates_what_others_allocated():
    """With HSA's first GPU hidden from HIP."""
    hip, device, cpu = control.runtime(), hal.device("rocm:0"), hal.device("cpu")
    locked = np.empty(4096, np.uint8)
    start, size = locked.ctypes.data, ctypes.c_size_t(4096)
    assert hal.pointer_info(start + 7) == PointerInfo("host", cpu) and hip.hipGetLastError() == 0
    assert hip.hipHostRegister(ctypes.c_void_p(start), size, 0) == 0
    assert hal.pointer_info(start + 7) == PointerInfo("pinned", device, start, 4096)
    assert hal.pointer_info(locked[9:]) == PointerInfo("pinned", cpu, start, 4096)
    for card, kind, owner in ((-1, "pinned", cpu), (2, "device", hal.device("rocm:1"))):
        base = (5 + card) << 20
        hip.double_claim_for_hsa(ctypes.c_void_p(base), size, card)
        assert hal.pointer_info(base + 4095) == PointerInfo(kind, owner, base, 4096)
        assert hal.pointer_info(base + 4096).kind == "host"


def _double_in_place(handle, expected_device):
    x = handle.open()
    assert str(x.device) == str(hal.pointer_info(x.handle).device) == expected_device
    hip, theirs = control.runtime(), ctypes.c_void_p()
    saxpy(x, 1.0, x, ndrange=len(x))
    # Another library is still writing on a stream of its own when the last reference goes.
    assert hip.hipSetDevice(x.device.index) == hip.hipStreamCreateWithPriority(ctypes.byref(theirs), 1, 0) == 0
    capsule, device = x.__dlpack__(stream=theirs.value), x.device
    assert hip.hipMemsetAsync(ctypes.c_void_p(x.handle + x.offset), 0, ctypes.c_size_t(8), theirs) == 0
    del x, capsule
    settle(device)
    assert hip.hipStreamSynchronize(theirs) == 0 and control.live()["allocations"] <= 2  # The stream's fault report.


def shares_with_a_process_that_numbers_devices_differently():
    x = hal.empty(4, device="rocm:2", kind="shared")
    hal.copy(x, np.arange(1.0, 5))
    os.environ["HIP_VISIBLE_DEVICES"] = "3,2"
    other = multiprocessing.get_context("spawn").Process(target=_double_in_place, args=(hal.share(x[1:]), "rocm:1"))
    other.start()
    other.join()
    assert other.exitcode == 0 and x.numpy().tolist() == [1, 0, 6, 8]


def keeps_lent_memory_until_the_borrowers_stream_is_done():
    hip, theirs, seen = control.runtime(), ctypes.c_void_p(), np.zeros(8)
    assert hip.hipStreamCreateWithPriority(ctypes.byref(theirs), 1, 0) == 0
    x = hal.array(np.ones(8), device="rocm:0")
    for number in (1, 2):  # CUDA's names for its default streams mean nothing here.
        with pytest.raises(ValueError, match="not a stream"):
            x.__dlpack__(stream=number)
    saxpy(x, 1.0, x, ndrange=8)
    capsule, addresses = x.__dlpack__(stream=theirs.value), map(ctypes.c_void_p, (seen.ctypes.data, x.handle))
    assert x.__dlpack_device__() == (10, 0) and hip.hipMemcpyAsync(*addresses, ctypes.c_size_t(64), 4, theirs) == 0
    del x, capsule
    assert hal.zeros(8, device="rocm:0").numpy().sum() == 0
    settle(hal.device("rocm:0"))
    assert hip.hipStreamSynchronize(theirs) == 0 and seen.tolist() == [2] * 8


def takes_peer_access_that_another_library_enabled():
    hip = control.runtime()
    assert hip.hipDeviceEnablePeerAccess(1, 0) == 0
    assert hal.array([3], device="rocm:1").to("rocm:0").item() == 3 and hip.hipGetLastError() == 0


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
