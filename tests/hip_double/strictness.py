"""Shows that the double bites, by misusing the rocm plugin's bare driver: `python strictness.py NAME`."""

import ctypes
import struct
import sys

import control
import numpy as np
import pytest

import hal_core as hal
import hal_rocm
from hal_rocm.hsa import HsaRuntime, open_hsa

backend = hal_rocm.hal_backends()[0]
driver = backend.driver
SOURCE = """
struct Params { int *out; long long count; };
extern "C" __global__ void __launch_bounds__(128) k(const Params p) {
    __shared__ int tile[128];
    int me = threadIdx.x;
    if (me >= p.count) return;
    tile[me] = __builtin_amdgcn_ds_bpermute((me + 1) * 4, me);
    __syncthreads();
    p.out[me] = tile[p.count - 1 - me];
}
"""


def load(architecture):
    return driver.load_module(backend.toolchain.compile(SOURCE, backend.toolchain.options(architecture, "default")))


def launch(function, out, count, stream=0, grid=1, block=128):
    params = bytearray(struct.pack("Qq", out, count))
    driver.check_launch(driver.launcher(function, (grid, 1, 1), (block, 1, 1), stream, params)())


def read(address, count, stream=0):
    host = np.empty(count, np.int32)
    driver.copy(host.ctypes.data, address, host.nbytes, stream)
    driver.synchronize_stream(stream)
    return host.tolist()


def each_is_misuse(*calls):
    for count, call in enumerate(calls, 1):
        with pytest.raises(hal.BackendError):
            call()
        assert control.misuses() == count


def has_waves_and_barriers():
    for index, info in enumerate(driver.devices()):
        driver.enter(index)
        out, wave = driver.allocate(512, "device"), info.wave_size
        launch(driver.function(load(info.architecture), "k"), out, 64)
        assert read(out, 64) == [lane // wave * wave + (lane + 1) % wave for lane in reversed(range(64))]
    assert control.misuses() == 0


def runs_streams_late():
    address = driver.allocate(4, "device")
    writer, reader = (driver.create_stream("normal", False) for _ in range(2))
    driver.zero(address, 4, writer)
    assert read(address, 1, reader) != [0] and read(address, 1) != [0]
    driver.record_event(event := driver.create_event(), writer)
    driver.wait_event(reader, event)
    assert read(address, 1, reader) == [0]
    driver.zero(address := driver.allocate(4, "device"), 4, driver.create_stream("normal", True))
    assert read(address, 1) == [0]


def refuses_misuse():
    driver.enter(1)
    far_memory, far_stream = driver.allocate(512, "device"), driver.create_stream("normal", False)
    driver.enter(0)
    memory, pinned, freed = (driver.allocate(512, kind) for kind in ("device", "pinned", "device"))
    driver.free(freed, "device")
    driver.destroy_stream(ended := driver.create_stream("normal", False))
    function = driver.function(module := load("gfx942"), "k")
    pageable = np.zeros(1 << 20, np.int32)
    launch(function, memory, 128)
    each_is_misuse(
        lambda: driver.zero(memory, 4, far_stream),
        lambda: driver.zero(far_memory, 4, 0),
        lambda: driver.zero(memory, 513, 0),
        lambda: driver.copy(pageable.ctypes.data, far_memory, 4, 0),
        lambda: driver.copy(memory, memory + 2, 4, 0),
        lambda: driver.free(pinned, "device"),
        lambda: driver.free(memory, "pinned"),
        lambda: driver.free(freed, "device"),
        lambda: driver.synchronize_stream(ended),
        lambda: driver.record_event(driver.create_event(), far_stream),
        lambda: driver.unload_module(module),
        lambda: load("gfx1100"),
        lambda: launch(function, far_memory, 1),
        lambda: launch(function, freed, 1),
        lambda: launch(function, pageable.ctypes.data, 1),
        lambda: launch(function, memory, 1, far_stream),
        lambda: launch(function, memory, 1, block=256),
        lambda: launch(function, memory, 1, grid=1 << 25),
    )


def gives_the_real_codes():
    """These are what HIP 6.4.3 gave."""
    memory, function = driver.allocate(512, "device"), driver.function(load("gfx942"), "k")
    for code, call in (
        (1, lambda: launch(function, memory, 1, grid=0)),
        (1, lambda: launch(function, memory, 1, block=2048)),
        (719, lambda: launch(function, memory, 1, block=256)),
        (9, lambda: launch(function, memory, 1, grid=1 << 25)),
        (900, lambda: driver.capture(0, lambda: None)),
        (200, lambda: driver.load_module(bytes(64))),
        (1, lambda: driver.load_module(b"CCOB".ljust(64))),
        (209, lambda: load("gfx1100")),
    ):
        with pytest.raises(hal.BackendError, match=f"with code {code}:"):
            call()


def captures_without_running():
    address, stream = driver.allocate(4, "device"), driver.create_stream("normal", False)
    graph = driver.capture(stream, lambda: driver.zero(address, 4, stream))
    assert read(address, 1, stream) != [0]
    driver.launch_graph(graph, stream)
    assert read(address, 1) != [0]
    driver.api.call("hipDeviceSynchronize")
    assert read(address, 1) == [0]
    driver.free(address, "device")
    driver.launch_graph(graph, stream)
    assert control.misuses() == 0 and control.live()["graphs"] == 1
    driver.destroy_graph(graph)
    driver.synchronize_stream(stream)
    assert control.misuses() == 1 and control.live()["graphs"] == 0


def refuses_misuse_of_graphs():
    call = driver.api.call
    driver.enter(1)
    far_stream = driver.create_stream("normal", False)
    far_graph = driver.capture(far_stream, lambda: None)
    driver.enter(0)
    memory, stream = driver.allocate(512, "device"), driver.create_stream("normal", False)
    function = driver.function(module := load("gfx942"), "k")
    driver.destroy_graph(ended := driver.capture(stream, lambda: None))
    graph = driver.capture(stream, lambda: launch(function, memory, 1, stream))
    each_is_misuse(
        lambda: driver.unload_module(module),
        lambda: driver.launch_graph(graph, far_stream),
        lambda: driver.launch_graph(far_graph, stream),
        lambda: driver.launch_graph(ended, stream),
        lambda: driver.launch_graph(graph, stream) or call("hipGraphExecDestroy", graph),
        lambda: call("hipGraphDestroy", graph),
        lambda: call("hipStreamBeginCapture", stream, 0),
        lambda: call("hipStreamEndCapture", stream, driver.api.ffi.new("uintptr_t *")),
        lambda: driver.capture(0, lambda: None),
        lambda: driver.capture(far_stream, lambda: None),
        lambda: driver.capture(driver.create_stream("normal", True), lambda: None),
        lambda: driver.capture(stream, lambda: driver.capture(stream, lambda: None)),
        lambda: driver.capture(stream, lambda: driver.synchronize_stream(stream)),
        lambda: driver.capture(stream, lambda: driver.record_event(driver.create_event(), stream)),
        lambda: driver.capture(stream, lambda: driver.launch_graph(graph, stream)),
    )
    with pytest.raises(hal.BackendError, match="hipErrorStreamCaptureInvalidated"):
        driver.capture(stream, control.runtime().hipDeviceSynchronize)


def notices_stray_work():
    small, early = driver.allocate(16, "device"), driver.allocate(16, "pinned")
    launch(driver.function(load("gfx942"), "k"), small, 5)
    driver.zero(early, 16, 0)
    driver.enter(1)
    driver.zero(early, 16, 0)
    driver.free(early, "pinned")  # This waits for the device that made the memory, and for no other.
    assert control.misuses() == 1
    driver.synchronize_stream(0)
    assert control.misuses() == 2


def refuses_an_event_without_its_stream():
    call = driver.api.call
    stream = driver.api.get("hipStreamCreateWithPriority", "uintptr_t", 0, 0)
    call("hipEventRecord", event := driver.create_event(), stream)
    call("hipStreamDestroy", stream)
    each_is_misuse(
        lambda: call("hipEventQuery", event),
        lambda: call("hipEventSynchronize", event),
        lambda: call("hipStreamWaitEvent", 0, event, 0),
    )


def refuses_misuse_of_peers_and_handles():
    driver.enter(1)
    far = driver.allocate(512, "shared")
    driver.enter(0)
    small, shared = driver.allocate(512, "device"), driver.allocate(512, "shared")
    each_is_misuse(
        lambda: driver.copy(small, far, 4, 0),
        lambda: driver.enable_peer_access(1),
        lambda: driver.export_memory(small),
        lambda: driver.export_memory(shared + 256),
        lambda: driver.export_memory(far),
        lambda: driver.open_memory(driver.export_memory(shared)),
        lambda: driver.open_memory(bytes(64)),
        lambda: driver.close_memory(shared),
    )


def refuses_misuse_of_hsa():
    api = open_hsa(driver.api.path)
    null, number = api.ffi.NULL, api.ffi.new("uint32_t *")
    unsized = api.ffi.new("hsa_amd_pointer_info_t *")
    each_is_misuse(
        lambda: api.call("hsa_iterate_agents", null, null),
        lambda: HsaRuntime(api).allocation(0),
        lambda: api.call("hsa_agent_get_info", (1,), 16, number),
        lambda: api.call("hsa_amd_memory_pool_get_info", (HsaRuntime(api).agents[0].handle,), 0, number),
        lambda: api.call("hsa_amd_pointer_info", 4096, unsized, null, null, null),
    )


def touches_device_memory():
    ctypes.string_at(driver.allocate(4, "device"), 4)


def compiles_for_an_unknown_gpu():
    backend.toolchain.compile(SOURCE, ["--offload-arch=gfx9999"])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
