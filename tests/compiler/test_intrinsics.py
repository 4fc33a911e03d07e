"""What the functions of the kernel language do outside a kernel."""

import inspect
import pydoc

import pytest

import hal_core as hal
from hal_core.compiler.frontend import intrinsics

KNOWN = [name for name, x in vars(intrinsics).items() if inspect.isfunction(x) and x in intrinsics.LOWERINGS]
NAMES = [name for name in KNOWN if name not in ("aligned", "is_a")]  # `ref` calls those two as plain functions.


def test_all_but_shuffle_are_public():
    assert [name for name in NAMES if getattr(hal, name, None) is not getattr(intrinsics, name)] == ["shuffle"]


@pytest.mark.parametrize("name", NAMES)
def test_an_intrinsic_raises_outside_a_kernel(name):
    function = getattr(intrinsics, name)
    with pytest.raises(hal.HalError, match=rf"hal\.{name}\(\) works only inside a kernel"):
        function(*[0] * len(inspect.signature(function).parameters))


@pytest.mark.parametrize("name", NAMES)
def test_help_shows_an_intrinsics_own_signature_and_docstring(name):
    function = getattr(intrinsics, name)
    lowering = intrinsics.LOWERINGS[function]
    whole = inspect.signature(lowering)
    without_builder = whole.replace(parameters=list(whole.parameters.values())[1:])
    text = "".join(pydoc.render_doc(function, renderer=pydoc.plaintext).split())  # Python may wrap a long signature.
    assert "".join(f"{name}{without_builder}{lowering.__doc__}".split()) in text
