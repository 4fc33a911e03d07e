"""What we call of HIP, hiprtc and comgr, for ROCm 5.7 to 7. tests/vendor checks all of it against AMD's headers.

Statuses and enums are `int`. Handles and addresses are `uintptr_t`, so that they cross as plain Python integers.
"""

from enum import IntEnum

from hal_core.gpu import RuntimeCompiler

# The properties have one layout up to 5.7 and another from 6. Only they give the architecture's name.
HIP = """
typedef struct {
    char name[256]; size_t totalGlobalMem; char _before[132]; char gcnArchName[256]; char _after[140];
} hipDeviceProp_t;
typedef struct {
    char name[256]; char _ids[32]; size_t totalGlobalMem; char _before[864]; char gcnArchName[256]; char _after[56];
} hipDeviceProp_tR0600;
typedef struct {
    int _type; int device; uintptr_t devicePointer; uintptr_t hostPointer; int isManaged; unsigned _flags;
} hipPointerAttribute_t;
typedef struct { char reserved[64]; } hipIpcMemHandle_t;
int hipGetDeviceProperties(hipDeviceProp_t *, int);
int hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *, int);

int hipInit(unsigned);
int hipRuntimeGetVersion(int *);
const char *hipGetErrorName(int);
const char *hipGetErrorString(int);
int hipGetLastError(void);
int hipGetDeviceCount(int *);
int hipDeviceGetAttribute(int *, int, int);
int hipDeviceGetPCIBusId(char *, int, int);
int hipGetDevice(int *);
int hipSetDevice(int);

int hipMalloc(uintptr_t *, size_t);
int hipHostMalloc(uintptr_t *, size_t, unsigned);
int hipMallocManaged(uintptr_t *, size_t, unsigned);
int hipFree(uintptr_t);
int hipHostFree(uintptr_t);
int hipMemcpyAsync(uintptr_t, uintptr_t, size_t, int, uintptr_t);
int hipMemsetAsync(uintptr_t, int, size_t, uintptr_t);
int hipPointerGetAttributes(hipPointerAttribute_t *, uintptr_t);
int hipMemGetAddressRange(uintptr_t *, size_t *, uintptr_t);

int hipDeviceCanAccessPeer(int *, int, int);
int hipDeviceEnablePeerAccess(int, unsigned);
int hipIpcGetMemHandle(hipIpcMemHandle_t *, uintptr_t);
int hipIpcOpenMemHandle(uintptr_t *, hipIpcMemHandle_t, unsigned);
int hipIpcCloseMemHandle(uintptr_t);

int hipDeviceGetStreamPriorityRange(int *, int *);
int hipStreamCreateWithPriority(uintptr_t *, unsigned, int);
int hipStreamDestroy(uintptr_t);
int hipStreamSynchronize(uintptr_t);
int hipStreamWaitEvent(uintptr_t, uintptr_t, unsigned);
int hipEventCreateWithFlags(uintptr_t *, unsigned);
int hipEventDestroy(uintptr_t);
int hipEventRecord(uintptr_t, uintptr_t);
int hipEventQuery(uintptr_t);
int hipEventSynchronize(uintptr_t);
int hipEventElapsedTime(float *, uintptr_t, uintptr_t);

int hipModuleLoadData(uintptr_t *, const void *);
int hipModuleUnload(uintptr_t);
int hipModuleGetFunction(uintptr_t *, uintptr_t, const char *);
int hipModuleOccupancyMaxPotentialBlockSize(int *, int *, uintptr_t, size_t, int);
int hipModuleLaunchKernel(
    uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, uintptr_t, void **, void **);

int hipStreamBeginCapture(uintptr_t, int);
int hipStreamEndCapture(uintptr_t, uintptr_t *);
int hipGraphInstantiateWithFlags(uintptr_t *, uintptr_t, unsigned long long);
int hipGraphDestroy(uintptr_t);
int hipGraphLaunch(uintptr_t, uintptr_t);
int hipGraphExecDestroy(uintptr_t);
int hipDeviceSynchronize(void);
"""

HIPRTC = RuntimeCompiler.declarations("hiprtc", "Code")

COMGR = """
int amd_comgr_get_isa_count(size_t *);
int amd_comgr_get_isa_name(size_t, const char **);
"""


class Hip(IntEnum):
    """Constants by their names in the headers. Each has the same value in every version that we support."""

    hipErrorInvalidValue = 1
    hipErrorOutOfMemory = 2
    hipErrorNoDevice = 100
    hipErrorInvalidDevice = 101
    hipErrorNotReady = 600
    hipErrorPeerAccessAlreadyEnabled = 704
    hipMemcpyDefault = 4
    hipStreamNonBlocking = 1
    hipStreamCaptureModeRelaxed = 2
    hipEventDisableTiming = 2
    hipMemAttachGlobal = 1
    hipHostMallocPortable = 1
    hipHostMallocMapped = 2
    hipHostMallocCoherent = 1 << 30
    hipDeviceAttributeCanMapHostMemory = 3
    hipDeviceAttributeIntegrated = 16
    hipDeviceAttributeManagedMemory = 24
    hipDeviceAttributeMaxThreadsPerBlock = 56
    hipDeviceAttributeMultiprocessorCount = 63
    hipDeviceAttributeMaxSharedMemoryPerBlock = 74
    hipDeviceAttributeWarpSize = 87


def changed_constants(major: int) -> dict[str, int]:
    """The constants whose values differ between versions, as a major version has them."""
    return {"hipIpcMemLazyEnablePeerAccess": 0 if major < 6 else 1}
