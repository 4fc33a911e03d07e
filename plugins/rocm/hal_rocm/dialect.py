"""HIP as hiprtc takes it. This uses the compiler's builtins, since hiprtc's own header differs between versions."""

from hal_core.plugin import Dialect

_ORDER = "__ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT"
_INTEGERS = ("int32", "uint32", "int64", "uint64")
_FLOATS = ("float32", "float64")

_PRELUDE = f"""
template <typename T> static __device__ inline T hal_hip_cas(T *p, T expected, T value) {{
    __hip_atomic_compare_exchange_strong(p, &expected, value, __ATOMIC_RELAXED, {_ORDER});
    return expected;
}}
template <typename T> static __device__ inline T hal_hip_opaque(T value) {{
    asm("" : "+v"(value));
    return value;
}}
"""


def _atomic(builtin: str, value: str = "{1}") -> str:
    return f"__hip_atomic_{builtin}({{0}}, ({{T}})({value}), {_ORDER})"


# The toolchain's options make a float add a compare-and-swap loop where the instruction would flush denormals.
_ATOMICS = (
    ("add", _INTEGERS + _FLOATS, _atomic("fetch_add")),
    ("sub", _INTEGERS, _atomic("fetch_add", "0 - (u64)({1})")),
    ("sub", _FLOATS, _atomic("fetch_add", "-({1})")),
    ("exchange", _INTEGERS + _FLOATS, _atomic("exchange")),
    ("cas", _INTEGERS, "hal_hip_cas<{T}>({0}, {1}, {2})"),
    *((name, _INTEGERS, _atomic(f"fetch_{name}")) for name in ("min", "max", "and", "or", "xor")),
)

DIALECT = Dialect(
    name="hip",
    kernel='extern "C" __global__ void __launch_bounds__({threads})',
    function="static __device__ inline",
    prelude=_PRELUDE,
    shared="__shared__",
    barrier="__syncthreads();",
    abort="return;",
    operations={
        "from_float16": "((f32)__builtin_bit_cast(_Float16, (u16)({0})))",
        # Even with contraction off, a product that is narrowed would become a fused a * b + 0, which turns -0 into 0.
        "to_float16": "__builtin_bit_cast(u16, (_Float16)hal_hip_opaque((f32)({0})))",
        "opaque": "hal_hip_opaque((i32)({0}))",
        "shuffle.uint32": "((u32)__builtin_amdgcn_ds_bpermute((i32)({1}) << 2, (i32)({0})))",
        **{f"atomic_{name}.{dtype}": spelling for name, dtypes, spelling in _ATOMICS for dtype in dtypes},
    },
)
