"""The "rocm" backend: AMD GPUs through HIP and hiprtc. No library opens until a device or a kernel is asked for."""

from hal_rocm.backend import RocmBackend

HAL_API_VERSION = 1

_backend = RocmBackend()
hal_backends = _backend.hal_backends
hal_memory = _backend.hal_memory
hal_launcher = _backend.hal_launcher
hal_blas = _backend.hal_blas
hal_rng = _backend.hal_rng
hal_transport = _backend.hal_transport
