// Errors and devices.
#pragma once
#include "grid.h"
#include "state.h"

extern "C" const char *hipGetErrorName(hipError_t status) { return error_name(status); }
extern "C" const char *hipGetErrorString(hipError_t status) { return DOUBLE_MAJOR < 6 ? error_name(status) : "a double"; }
extern "C" hipError_t hipGetLastError() {
    hipError_t status = last_error;
    last_error = hipSuccess;
    return status;
}
extern "C" const char *double_architecture(int index) { return all.gpus[index].architecture.c_str(); }
extern "C" bool double_started() { return all.starter; }

API(hipInit, (unsigned flags), REQUIRE(!flags, hipErrorInvalidValue, "flags"))
API(hipRuntimeGetVersion, (int *version), *version = DOUBLE_MAJOR * 10000000 + DOUBLE_MINOR * 100000)
API(hipGetDeviceCount, (int *count), *count = all.gpus.size())
API(hipGetDevice, (int *index), *index = current)
API(hipSetDevice, (int index), REQUIRE_GPU(index); current = index)

API(hipGetDeviceProperties, (hipDeviceProp_t *properties, int index),
    REQUIRE_GPU(index);
    const Gpu &gpu = all.gpus[index];
    memset(properties, memory::POISON, sizeof *properties);
    sprintf(properties->name, "HIP double %d", gpu.slot);
    sprintf(properties->gcnArchName, "%s%s", gpu.architecture.c_str(), gpu.wave_size() == 64 ? ":sramecc+:xnack-" : "");
    properties->totalGlobalMem = gpu.memory)

API(hipDeviceGetPCIBusId, (char *text, int size, int index),
    REQUIRE_GPU(index);
    const Gpu &gpu = all.gpus[index];
    snprintf(text, size, "%04x:%02x:00.%x", gpu.domain(), gpu.bus(), DOUBLE_MAJOR < 6 ? 0 : gpu.partition))

API(hipDeviceGetAttribute, (int *value, hipDeviceAttribute_t attribute, int index),
    REQUIRE_GPU(index);
    switch (attribute) {
        case hipDeviceAttributeCanMapHostMemory: *value = 1; break;
        case hipDeviceAttributeIntegrated: *value = DOUBLE_MAJOR > 5 && all.gpus[index].integrated(); break;
        case hipDeviceAttributeManagedMemory: *value = all.gpus[index].wave_size() == 64; break;
        case hipDeviceAttributeMaxThreadsPerBlock: *value = grid::MAX_THREADS; break;
        case hipDeviceAttributeMultiprocessorCount: *value = 4; break;
        case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = SHARED_BYTES; break;
        case hipDeviceAttributeWarpSize: *value = all.gpus[index].wave_size(); break;
        default: return misuse(hipErrorInvalidValue, "an attribute that the double lacks");
    })
