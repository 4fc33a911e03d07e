"""examples/blur.py as a user runs it."""

from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
BLUR = ROOT / "examples" / "blur.py"
PIXELS = np.random.default_rng(5).integers(0, 256, (37, 70, 3))
IMAGES = {
    "grey": PIXELS[..., 0].astype(np.uint8),
    "colour": np.asfortranarray(PIXELS.astype(">u2")),
    "one pixel": np.ones((1, 1), bool),
    "with gaps": np.where(PIXELS[..., 1] > 253, np.nan, PIXELS[..., 1] / 255 - 3),
}


@pytest.mark.parametrize("name", [None, *IMAGES])
def test_blur_matches_numpy(sandbox, name):
    if name:
        np.save(sandbox.folder / "image.npy", IMAGES[name])
    done = sandbox.python(BLUR, *["image.npy"] * bool(name), "--device", "CPU")
    assert done.returncode == 0, done.stderr
    assert "cpu:0" in done.stdout
    assert done.stdout.count("matches NumPy") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["absent.npy"], "absent.npy"), (["line.npy"], "shape (3,)"), (["--device", "cpu:4"], "cpu:4 does not exist")],
)
def test_blur_names_what_is_wrong(sandbox, arguments, cause):
    np.save(sandbox.folder / "line.npy", np.ones(3))
    done = sandbox.python(BLUR, *arguments)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
