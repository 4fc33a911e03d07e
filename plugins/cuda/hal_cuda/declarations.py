"""What we call of the CUDA driver and NVRTC, for CUDA 12 and 13. tests/vendor checks it against NVIDIA's headers.

Statuses and enums are `int`. Handles and addresses are `uintptr_t`, so that they cross as plain Python integers.
"""

from enum import IntEnum

from hal_core.gpu import RuntimeCompiler

# cuEventElapsedTime has a second version from 12.8. Every driver has the first.
CUDA = """
int cuInit(unsigned);
int cuDriverGetVersion(int *);
int cuGetErrorName(int, const char **);
int cuGetErrorString(int, const char **);
int cuDeviceGetCount(int *);
int cuDeviceGet(int *, int);
int cuDeviceGetName(char *, int, int);
int cuDeviceGetPCIBusId(char *, int, int);
int cuDeviceTotalMem_v2(size_t *, int);
int cuDeviceGetAttribute(int *, int, int);
int cuDevicePrimaryCtxRetain(uintptr_t *, int);
int cuCtxGetCurrent(uintptr_t *);
int cuCtxSetCurrent(uintptr_t);

int cuMemAlloc_v2(uintptr_t *, size_t);
int cuMemHostAlloc(uintptr_t *, size_t, unsigned);
int cuMemAllocManaged(uintptr_t *, size_t, unsigned);
int cuMemFree_v2(uintptr_t);
int cuMemFreeHost(uintptr_t);
int cuMemcpyAsync(uintptr_t, uintptr_t, size_t, uintptr_t);
int cuMemsetD8Async(uintptr_t, unsigned char, size_t, uintptr_t);

typedef struct { char reserved[64]; } CUipcMemHandle;
int cuIpcGetMemHandle(CUipcMemHandle *, uintptr_t);
int cuIpcOpenMemHandle_v2(uintptr_t *, CUipcMemHandle, unsigned);
int cuIpcCloseMemHandle(uintptr_t);
int cuDeviceCanAccessPeer(int *, int, int);
int cuDeviceGetP2PAttribute(int *, int, int, int);
int cuCtxEnablePeerAccess(uintptr_t, unsigned);
int cuPointerGetAttributes(unsigned, int *, void **, uintptr_t);

int cuCtxGetStreamPriorityRange(int *, int *);
int cuStreamCreateWithPriority(uintptr_t *, unsigned, int);
int cuStreamDestroy_v2(uintptr_t);
int cuStreamSynchronize(uintptr_t);
int cuStreamWaitEvent(uintptr_t, uintptr_t, unsigned);
int cuEventCreate(uintptr_t *, unsigned);
int cuEventDestroy_v2(uintptr_t);
int cuEventRecord(uintptr_t, uintptr_t);
int cuEventQuery(uintptr_t);
int cuEventSynchronize(uintptr_t);
int cuEventElapsedTime(float *, uintptr_t, uintptr_t);

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    uintptr_t hStream, attrs;
    unsigned numAttrs;
} CUlaunchConfig;
int cuModuleLoadData(uintptr_t *, const void *);
int cuModuleUnload(uintptr_t);
int cuModuleGetFunction(uintptr_t *, uintptr_t, const char *);
int cuOccupancyMaxPotentialBlockSize(int *, int *, uintptr_t, uintptr_t, size_t, int);
int cuLaunchKernelEx(const CUlaunchConfig *, uintptr_t, void **, void **);

int cuStreamBeginCapture_v2(uintptr_t, int);
int cuStreamEndCapture(uintptr_t, uintptr_t *);
int cuGraphInstantiateWithFlags(uintptr_t *, uintptr_t, unsigned long long);
int cuGraphDestroy(uintptr_t);
int cuGraphLaunch(uintptr_t, uintptr_t);
int cuGraphExecDestroy(uintptr_t);
"""

NVRTC = f"""
{RuntimeCompiler.declarations("nvrtc", "CUBIN", "PTX")}
int nvrtcVersion(int *, int *);
int nvrtcGetNumSupportedArchs(int *);
int nvrtcGetSupportedArchs(int *);
"""


class Cu(IntEnum):
    """Constants by their names in the headers."""

    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704
    CUDA_ERROR_TOO_MANY_PEERS = 711
    CU_STREAM_NON_BLOCKING = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_EVENT_DISABLE_TIMING = 2
    CU_MEM_ATTACH_GLOBAL = 1
    CU_MEMHOSTALLOC_PORTABLE = 1
    CU_MEMHOSTALLOC_DEVICEMAP = 2
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8
    CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
    CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY = 19
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED = 78
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED = 86
    CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED = 125
    CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED = 3
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1
    CU_MEMORYTYPE_HOST = 1
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12
