"""The compiler's part of the plugin API: what a launcher needs to turn a `Program` into something that runs."""

from hal_core.compiler import ir
from hal_core.compiler.cache import cached
from hal_core.compiler.cpu.lower import HostSource, host_source
from hal_core.compiler.ir import Site, ops
from hal_core.compiler.packing import header, packer, params_size
from hal_core.compiler.program import ArrayParam, Inlined, Program, ScalarParam
from hal_core.compiler.render.c import Source
from hal_core.compiler.render.cpu import C
from hal_core.compiler.report import LOG_WORDS, REPORT_WORDS, deliver

__all__ = [
    "LOG_WORDS",
    "REPORT_WORDS",
    "ArrayParam",
    "C",
    "HostSource",
    "Inlined",
    "Program",
    "ScalarParam",
    "Site",
    "Source",
    "cached",
    "deliver",
    "header",
    "host_source",
    "ir",
    "ops",
    "packer",
    "params_size",
]
