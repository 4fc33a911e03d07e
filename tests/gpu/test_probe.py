"""What the GPU plugins conclude about a machine before they open any library."""

import pytest

from hal_core.gpu import has_gpu, probe
from hal_cuda import libraries


@pytest.mark.parametrize(
    ("vendor", "pci_class", "expected"),
    [
        ("0x1002", "0x030000", True),
        ("0x1002", "0x120000", True),  # An MI300 is an accelerator, not a display.
        ("0x1002", "0x040300", False),  # An audio function.
        ("0x10de", "0x030000", False),
        ("", "0x030000", False),
    ],
)
def test_a_gpu_is_seen_on_the_bus_or_by_its_device_node(tmp_path, monkeypatch, vendor, pci_class, expected):
    (slot := tmp_path / "0000:03:00.0").mkdir()
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "class").write_text(f"{pci_class}\n")
    monkeypatch.setattr(probe, "_PCI_DEVICES", tmp_path)
    node = tmp_path / "kfd"
    assert has_gpu(0x1002, str(node)) is expected
    node.touch()
    assert has_gpu(0x1002, str(node))


@pytest.mark.parametrize(("driver", "majors"), [(None, [13, 12]), (13, [13, 12]), (12, [12])])
def test_nvrtc_is_never_newer_than_the_driver(monkeypatch, driver, majors):
    monkeypatch.setattr(libraries, "Binding", lambda _declarations, sonames, _folders, advice: (sonames, advice))
    sonames, advice = libraries.open_nvrtc(driver)
    assert sonames == [f"libnvrtc.so.{major}" for major in majors]
    assert ("nvidia-cuda-nvrtc-cu12" in advice) == (driver == 12)
