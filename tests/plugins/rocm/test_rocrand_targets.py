"""A rocRAND that was built for other GPUs is refused, since its first launch would abort the process."""

import pytest

from ...hip_double.harness import python, without

REFUSED = """
import pytest, hal_core as hal
with pytest.raises(hal.UnsupportedError, match="librocrand.* no code that loads on rocm:1, a gfx.*engine='philox'"):
    hal.Generator(3, "rocm:1", engine="vendor")
assert hal.Generator(3, "rocm:1").bits(4).numpy().any()
"""


@pytest.mark.parametrize("bundle", [b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"])
def test_rocrand_whose_code_does_not_load_is_refused(install, tmp_path, bundle):
    root = without(install(), tmp_path, "nothing")
    with (root / "lib/librocrand.so.1").open("ab") as library:
        library.write(bytes(-library.tell() % 4096) + bundle.ljust(4096, b"\0"))
    python(root, "-c", REFUSED)
