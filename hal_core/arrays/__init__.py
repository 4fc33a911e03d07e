"""Device arrays: their layout, creation and copies."""

from typing import TYPE_CHECKING

from hal_core.runtime.forking import submodules

if not TYPE_CHECKING:
    __getattr__ = submodules(__name__)
