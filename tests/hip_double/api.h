// The types of HIP and hiprtc that the double implements: AMD's own if their headers are at hand, else stand-ins.
#pragma once
#include <cstddef>

#ifdef DOUBLE_ON_AMD_HEADERS
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#else
enum hipError_t : int {
    hipSuccess, hipErrorInvalidValue, hipErrorOutOfMemory, hipErrorInvalidConfiguration = 9, hipErrorNoDevice = 100,
    hipErrorInvalidDevice, hipErrorInvalidImage = 200, hipErrorNoBinaryForGpu = 209, hipErrorInvalidHandle = 400,
    hipErrorNotFound = 500, hipErrorNotReady = 600, hipErrorLaunchFailure = 719, hipErrorUnknown = 999,
    hipErrorIllegalState = 401, hipErrorStreamCaptureUnsupported = 900, hipErrorStreamCaptureInvalidated,
    hipErrorInvalidDevicePointer = 17, hipErrorInvalidContext = 201, hipErrorPeerAccessAlreadyEnabled = 704,
};
enum hipDeviceAttribute_t : int {
    hipDeviceAttributeCanMapHostMemory = 3, hipDeviceAttributeIntegrated = 16, hipDeviceAttributeManagedMemory = 24,
    hipDeviceAttributeMaxThreadsPerBlock = 56, hipDeviceAttributeMultiprocessorCount = 63,
    hipDeviceAttributeMaxSharedMemoryPerBlock = 74, hipDeviceAttributeWarpSize = 87,
};
enum hipMemcpyKind : int { hipMemcpyDefault = 4 };
enum hipStreamCaptureMode : int { hipStreamCaptureModeRelaxed = 2 };
enum hiprtcResult : int {
    HIPRTC_SUCCESS, HIPRTC_ERROR_INVALID_PROGRAM = 4, HIPRTC_ERROR_COMPILATION = 6, HIPRTC_ERROR_INTERNAL_ERROR = 11,
};
enum { hipEventDisableTiming = 2 };
enum { hipStreamNonBlocking = 1, hipMemAttachGlobal = 1, hipIpcMemLazyEnablePeerAccess = DOUBLE_MAJOR > 5 };
enum hipMemoryType : int { hipMemoryTypeHost = DOUBLE_MAJOR > 5, hipMemoryTypeDevice, hipMemoryTypeManaged = 3 + (DOUBLE_MAJOR < 6) };
struct hipPointerAttribute_t { hipMemoryType type; int device; void *devicePointer, *hostPointer; int isManaged, a; };
struct hipIpcMemHandle_t { char bytes[64]; };
using hipStream_t = struct ihipStream_t *;
using hipEvent_t = struct ihipEvent_t *;
using hipModule_t = struct ihipModule_t *;
using hipFunction_t = struct ihipModuleSymbol_t *;
using hipGraph_t = struct ihipGraph *;
using hipGraphExec_t = struct hipGraphExec *;
using hiprtcProgram = struct _hiprtcProgram *;
#if DOUBLE_MAJOR < 6
struct hipDeviceProp_t { char name[256]; size_t totalGlobalMem; char a[132], gcnArchName[256], b[140]; };
#else
struct hipDeviceProp_t { char name[256], a[32]; size_t totalGlobalMem; char b[864], gcnArchName[256], c[56]; };
#define hipGetDeviceProperties hipGetDevicePropertiesR0600
#endif
#endif

#if DOUBLE_MAJOR < 7
using Strings = const char **;
#else
using Strings = const char *const *;
#endif
