"""The topology, pointers and sharing, beyond what the conformance suite asks of every backend."""

import dataclasses
import gc
import json
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_core import cli, conformance
from hal_core.conformance.partner import Partner
from hal_core.plugin import Agent, Link, MemoryPool, PointerInfo
from hal_core.testing import simulate
from hal_core.transport import host
from hal_cpu.ref.transport import RefTransport

ROOT = Path(__file__).parents[2]
on_both = pytest.mark.parametrize("device", ["cpu", "ref"])


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """Writes the files of another machine."""
    monkeypatch.setattr(host, "SYSFS", tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


class TestTopology:
    def test_linuxs_nodes_are_merged_with_a_runtimes(self, sysfs, monkeypatch):
        for node, cpus in {0: "0-3", 2: "4-7", 10: "8", 11: ""}.items():
            sysfs(f"devices/system/node/node{node}/meminfo", f"Node {node} MemTotal:    {node + 1} kB\n")
            sysfs(f"devices/system/node/node{node}/cpulist", f"{cpus}\n")
        sysfs("bus/pci/devices/0000:c1:00.0/numa_node", "2\n")
        sysfs("bus/pci/devices/0000:c2:00.0/numa_node", "-1\n")
        pools = (MemoryPool(5, "fine"), MemoryPool(5, "coarse"))
        said = [Agent("gpu", "partition", None, f"0000:c{k}:00.0") for k in (1, 1, 2)]
        monkeypatch.setattr(RefTransport, "agents", lambda self: [*said, Agent("cpu", "x", None, None, 2, pools)])
        machine = hal.topology("ref")
        assert [(agent.numa_node, agent.pools) for agent in machine.cpus] == [
            (0, (MemoryPool(1024, "fine"),)),
            (2, pools),
            (10, (MemoryPool(11 * 1024, "fine"),)),
        ]
        assert {agent.device for agent in machine.cpus} == {hal.device("cpu")}
        assert [agent.device for agent in machine.gpus] == [*hal.devices("ref"), None, None, None]
        assert [agent.numa_node for agent in machine.gpus] == [None, None, 2, 2, None]
        assert hal.link(machine.cpus[0], machine.gpus[0]).kind == "PCIe"
        with pytest.raises(hal.DeviceUnavailableError, match=r"0000:c2:00\.0 is hidden"):
            hal.link("cpu", machine.gpus[-1])

    def test_a_host_that_names_no_node_has_one_agent(self, sysfs):
        (agent,) = hal.topology("cpu")
        assert (agent.device, agent.numa_node) == (hal.device("cpu"), None)
        assert agent.pools == (MemoryPool(agent.device.info.memory, "fine"),)

    def test_what_is_missing_has_a_reason(self, monkeypatch):
        def fail(self):
            raise hal.DeviceUnavailableError("no library")

        with simulate(devices=0):
            machine = hal.topology("ref")
            assert not machine.gpus and machine.unavailable == {"ref": "it simulates a machine with no devices"}
        monkeypatch.setattr(RefTransport, "agents", fail)
        machine = hal.topology("ref")
        assert len(machine.gpus) == 2 and machine.unavailable == {"ref": "no library"}

    def test_simulated_links_have_kinds_and_hops_and_decide_the_route(self):
        with simulate(devices=4, links={(0, 1): "xGMI", (2, 1): ("PCIe", 3)}) as machine:
            assert hal.link("ref:1", "ref:0") == Link("xGMI", 1, True)
            assert hal.link("ref:1", "ref:2") == Link("PCIe", 3, True)
            assert hal.link("ref:0", "ref:3") == Link("host", 2, False)
            x = hal.ones(4, device="ref:0")
            assert x.to("ref:3").numpy().sum() == 4 and machine.calls["peer_copy"] == 0
            assert x.to("ref:1").numpy().sum() == 4 and machine.calls["peer_copy"] == 1

    @pytest.mark.parametrize("links", [{(0, 1): ("x", 0)}, {(0, 1): 3}, {(0, 1): ""}, {(0, 1): "a", (1, 0): "b"}])
    def test_a_bad_simulated_link_is_refused(self, links):
        with pytest.raises(ValueError, match="the link"):
            hal.testing.Simulation(links=links)

    def test_a_provider_that_only_copies_still_has_links(self, monkeypatch):
        monkeypatch.setattr(RefTransport, "link", lambda self, other: None)
        with simulate(devices=3, links=[(0, 1)]):
            assert hal.link("ref:0", "ref:1") == hal.link("cpu", "ref") == Link("unknown", 1, True)
            assert hal.link("ref:0", "ref:2") == Link("host", 2, False)

    def test_the_command_prints_a_matrix_and_json(self, capsys):
        with simulate(devices=3, links={(0, 1): "xGMI"}):
            assert cli.main(["topology"]) == 0
            assert re.search(r"^  ref:0 .*PCIe/1 +\. +xGMI/1 +host/2\*", capsys.readouterr().out, re.MULTILINE)
            assert cli.main(["topology", "--json"]) == 0
        data = json.loads(capsys.readouterr().out)
        assert {"from": "ref:1", "to": "ref:0", "kind": "xGMI", "hops": 1, "peer_access": True} in data["links"]
        (agent,) = (agent for agent in data["agents"] if agent["device"] == "ref:2")
        assert agent["pools"] == [{"size": 2 << 30, "grain": "coarse"}]

    def test_the_matrix_of_64_gpus_fits_a_terminal(self, capsys):
        with simulate(devices=64, links={(a, b): "xGMI" for a in range(64) for b in range(a // 8 * 8, a)}):
            assert cli.main(["topology"]) == 0
        matrix = capsys.readouterr().out.partition("links, as")[2].partition("unavailable")[0]
        assert max(map(len, matrix.splitlines())) <= 120
        legend = dict(re.findall(r"^  (\w+) = (\S+)$", matrix, re.MULTILINE))
        row = [legend.get(cell) for cells in re.findall(r"\d ref:33 (.*)", matrix) for cell in cells.split()]
        assert row.count("xGMI/1") == 7 and row.count("host/2*") >= 56 and row.count(None) == 1


class TestPointers:
    def test_a_numpy_view_gives_its_owners_memory(self):
        whole = np.zeros(1000)
        expected = PointerInfo("host", hal.device("cpu"), whole.ctypes.data, 8000)
        assert hal.pointer_info(whole[500::-2]) == hal.pointer_info(hal.asarray(whole[7:])) == expected
        assert hal.pointer_info(np.frombuffer(b"abcd", np.uint8)) == PointerInfo("host", hal.device("cpu"))

    def test_our_memory_is_known_through_other_libraries(self):
        x = hal.empty(1000, device="cpu", kind="pinned")
        view = np.asarray(x)[300:]

        class Foreign:
            __dlpack__, __dlpack_device__ = view.__dlpack__, view.__dlpack_device__

        for given in (view, Foreign(), np.uint64(view.ctypes.data)):
            assert hal.pointer_info(given) == PointerInfo("pinned", x.device, x.handle, 8192)

    def test_handles_that_are_no_addresses_have_no_base(self):
        assert hal.pointer_info(hal.empty(100, device="ref:1")[3:]) == PointerInfo(
            "device", hal.device("ref:1"), None, 1024
        )

    @pytest.mark.parametrize(
        ("given", "error"),
        [(-1, ValueError), (1 << 64, ValueError), *((each, TypeError) for each in (True, 1.0, None, "0x10", [1]))],
    )
    def test_bad_input_is_refused(self, given, error):
        with pytest.raises(error, match="address"):
            hal.pointer_info(given)

    def test_nothing_on_the_host_starts_a_gpu_runtime(self, sandbox):
        sandbox.run("""
            from hal_core.runtime import registry
            for device in "cpu", "ref":
                x = hal.zeros(4, device=device, kind="shared")
                hal.pointer_info(hal.share(x).open()), hal.topology(device), hal.link(device, "ref:1")
            hal.pointer_info(np.ones(3)), hal.pointer_info(0), hal.pointer_info(hal.empty(9, device="cpu").handle + 8)
            gpus = [entry for entry in registry.entries().values() if entry.backend.gpu]
            assert gpus and all(entry.found is None for entry in gpus)
        """)


def _offer(kept, device):
    kept["x"] = hal.full(1000, 7, np.int32, device=device, kind="shared")
    return hal.share(kept["x"])


@pytest.fixture
def owner(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{ROOT / 'tests'}")
    with Partner() as partner:
        yield partner


class TestSharing:
    @on_both
    @pytest.mark.parametrize("method", ["spawn", "fork"])
    def test_handles_cross_queues_both_ways(self, sandbox, device, method):
        sandbox.run(f"""
            import multiprocessing

            @hal.kernel
            def add(x):
                x[hal.global_id()] += 1

            def work(inbox, outbox):
                x = inbox.get().open()
                add(x, ndrange=len(x))
                mine = hal.full(3, 9, device=x.device, kind="shared")
                outbox.put((hal.share(mine), hal.share(x[1:])))
                inbox.get()

            if __name__ == "__main__":
                context = multiprocessing.get_context({method!r})
                inbox, outbox = context.Queue(), context.Queue()
                x = hal.zeros(6, device={device!r}, kind="shared")
                handle = hal.share(x[::2])
                add(x, ndrange=6)  # It may still be queued at the fork, and must run once.
                child = context.Process(target=work, args=(inbox, outbox), daemon=True)
                child.start()
                x.device.synchronize()
                inbox.put(handle)
                theirs, passed_back = (each.open() for each in outbox.get(timeout=60))
                inbox.put(None)
                child.join()
                assert child.exitcode == 0 and theirs.numpy().tolist() == [9] * 3
                assert x.numpy().tolist() == [2, 1] * 3 and passed_back.numpy().tolist() == [2, 2]
                assert handle.open().base is x, "the child's exit withdrew its parent's array"
        """)

    def test_a_forked_child_leaves_its_parents_offers_and_makes_its_own(self, sandbox):
        sandbox.run("""
            import os, sys
            x = hal.ones(4, device="cpu", kind="shared")
            handle = hal.share(x)
            for _ in range(2):
                if not os.fork():
                    assert hal.share(x) != handle
                    x.free()
                    np.asarray(handle.open())[0] += 1
                    sys.exit()
                assert os.wait()[1] == 0
            assert x.numpy().tolist() == [3, 1, 1, 1]
        """)

    @on_both
    def test_opened_arrays_are_views_of_one_buffer(self, owner, device):
        handle = owner(_offer, device)
        a, b = handle.open(), handle.open()
        a[...] = np.arange(1000)
        hal.copy(a[1:], b[:-1])
        assert b.numpy().tolist() == [0, *range(999)] == pickle.loads(pickle.dumps(b)).numpy().tolist()
        a.free()
        with pytest.raises(ValueError, match="freed"):
            b.numpy()
        assert handle.open()[999].item() == 998

    @on_both
    def test_a_killed_owner_leaves_nothing_but_what_is_open(self, owner, device):
        hal.device(device).synchronize()
        before = descriptors()
        handle = owner(_offer, device)
        opened = handle.open()
        with open(f"/proc/{owner.process.pid}/maps") as maps:  # A segment that has a name would outlive its owner.
            assert all(line.endswith("(deleted)\n") for line in maps if line.split()[1] == "rw-s")
        owner.kill()
        assert opened.numpy().sum() == 7000
        with pytest.raises(hal.StaleHandleError, match=f"process {owner.process.pid}, is gone"):
            handle.open()
        del opened
        hal.device(device).synchronize()
        assert descriptors() + 2 == before  # Less the owner's two pipes.

    def test_numpys_view_outlives_the_opened_array(self, owner):
        opened = owner(_offer, "cpu").open()
        view = np.asarray(opened)
        opened.free()
        assert view.sum() == 7000

    @on_both
    def test_threads_open_and_drop_one_handle(self, owner, device):
        handle = owner(_offer, device)
        before = descriptors()
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda k: handle.open()[k].item(), range(400))) == {7}
        hal.device(device).synchronize()
        assert descriptors() == before

    def test_a_reused_process_id_or_descriptor_is_noticed(self, owner):
        handle = owner(_offer, "cpu")
        ticket = handle._source.ticket
        for change, error in [
            ({"token": bytes(16)}, hal.StaleHandleError),
            ({"descriptor": 0}, hal.StaleHandleError),
            ({"user": ticket.user + 1}, PermissionError),
        ]:
            source = dataclasses.replace(handle._source, ticket=dataclasses.replace(ticket, **change))
            with pytest.raises(error):
                dataclasses.replace(handle, _source=source).open()
        path = handle._source.token.split()[0]
        assert os.stat(path).st_mode & 0o777 == 0o600
        with pytest.raises(hal.HalError, match="no longer"):
            dataclasses.replace(handle, _source=dataclasses.replace(handle._source, token=path + b" other")).open()

    def test_the_device_is_found_by_its_pci_address(self):
        with simulate(pci_address="0000:01:00.0"):
            handle = hal.share(hal.empty(0, device="ref:1", kind="shared"))
            assert handle.open().device.index == 1
        with simulate(devices=1, pci_address="0000:01:00.0"):
            assert handle.open().device.index == 0
        with simulate(pci_address="0000:02:00.0"), pytest.raises(hal.DeviceUnavailableError, match="0000:01:00"):
            handle.open()

    @on_both
    def test_read_only_and_empty_arrays_stay_so(self, device):
        x = hal.ones((0, 3), np.float16, device=device, kind="shared")
        opened = hal.share(x).open()
        assert (opened.shape, opened.dtype, opened.kind, opened.device) == (x.shape, x.dtype, "shared", x.device)
        y = hal.ones(3, device=device, kind="shared")[1:]
        y._writable = False
        with pytest.raises(ValueError, match="read-only"):
            hal.share(y).open().fill(0)

    def test_other_objects_and_captures_are_refused(self):
        with pytest.raises(TypeError, match='kind="shared"'):
            hal.share(np.ones(3))
        x = hal.ones(3, device="ref", kind="shared")
        with pytest.raises(hal.UnsupportedError, match="sharing"), hal.capture("ref"):
            hal.share(x)

    def test_more_than_the_host_has_is_refused_at_once(self):
        with pytest.raises(hal.OutOfMemoryError):
            hal.empty(1 << 50, np.uint8, device="cpu", kind="shared")

    @on_both
    def test_thousands_of_arrays_leave_descriptors_for_the_program(self, sandbox, device):
        sandbox.run(f"""
            import os, resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
            device = hal.device({device!r})
            before = len(os.listdir("/proc/self/fd"))
            arrays = [hal.full(2, k, device=device, kind="shared") for k in range(2000)]
            handles = [hal.share(x) for x in arrays[:64]]
            assert len(os.listdir("/proc/self/fd")) == before + 64 + 1 and arrays[-1][1].item() == 1999
            with raises(hal.UnsupportedError, "ulimit -n"):
                hal.share(arrays[64])
            del arrays
            device.trim()
            assert len(os.listdir("/proc/self/fd")) == before + 1
        """)

    def test_an_opener_without_descriptors_is_told(self, sandbox, owner):
        handle = owner(_offer, "cpu")
        sandbox.run(f"""
            import os, pickle
            handle = pickle.loads({pickle.dumps(handle)!r})
            handle.open()
            import resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
            with raises(OSError, "ulimit -n"):
                handle.open()
        """)

    @on_both
    def test_exit_is_quiet_with_arrays_on_offer_and_open(self, sandbox, owner, device):
        script = f"""
            import pickle, hal_core as hal
            opened = pickle.loads({pickle.dumps(owner(_offer, device))!r}).open()
            opened.fill(1)
            mine = hal.ones(4, device={device!r}, kind="shared")
            cycle = [hal.share(mine), mine, opened[1:]]
            cycle.append(cycle)
        """
        done = sandbox.python(sandbox.write("script.py", script))
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("device", "plugins"), [("cpu", []), ("late", ["tests.broken_backends.fabric:CORRECT"])])
def test_a_complete_backend_skips_no_case(monkeypatch, device, plugins):
    monkeypatch.syspath_prepend(ROOT)
    only = ["transport.topology", "transport.pointers", "transport.sharing"]
    report = conformance.certify(device, only=only, plugins=plugins, jobs=1)
    assert {result.status for result in report.results} == {"passed"}, str(report)


def test_the_samples_run(sandbox):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/transport.md").read_text(), re.DOTALL)
    assert samples
    for sample in samples:
        sandbox.run(sample, HAL_DEVICE="cpu")
