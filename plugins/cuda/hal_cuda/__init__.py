"""The "cuda" backend: NVIDIA GPUs through the driver and NVRTC. No library opens until its first use."""

from hal_cuda.backend import CudaBackend

HAL_API_VERSION = 1

_backend = CudaBackend()
hal_backends = _backend.hal_backends
hal_memory = _backend.hal_memory
hal_launcher = _backend.hal_launcher
hal_blas = _backend.hal_blas
hal_transport = _backend.hal_transport
