// The types of HSA that the double implements: AMD's own if their headers are at hand, else stand-ins.
#pragma once
#include <cstddef>
#include <cstdint>

#ifdef DOUBLE_ON_AMD_HEADERS
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#else
enum hsa_status_t : int {
    HSA_STATUS_SUCCESS, HSA_STATUS_ERROR = 0x1000, HSA_STATUS_ERROR_INVALID_ARGUMENT,
    HSA_STATUS_ERROR_INVALID_AGENT = 0x1004, HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
};
enum hsa_agent_info_t : int {
    HSA_AGENT_INFO_NAME, HSA_AGENT_INFO_NODE = 16, HSA_AGENT_INFO_DEVICE, HSA_AMD_AGENT_INFO_BDFID = 0xA006,
    HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009, HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F,
};
enum hsa_device_type_t : int { HSA_DEVICE_TYPE_CPU, HSA_DEVICE_TYPE_GPU, HSA_DEVICE_TYPE_DSP };
enum hsa_amd_memory_pool_info_t : int {
    HSA_AMD_MEMORY_POOL_INFO_SEGMENT, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, HSA_AMD_MEMORY_POOL_INFO_SIZE,
};
enum hsa_amd_agent_memory_pool_info_t : int {
    HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1, HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO,
};
enum hsa_amd_link_info_type_t : int { HSA_AMD_LINK_INFO_TYPE_PCIE = 2, HSA_AMD_LINK_INFO_TYPE_XGMI = 4 };
enum hsa_amd_pointer_type_t : int {
    HSA_EXT_POINTER_TYPE_UNKNOWN, HSA_EXT_POINTER_TYPE_HSA, HSA_EXT_POINTER_TYPE_LOCKED, HSA_EXT_POINTER_TYPE_IPC = 4,
    HSA_EXT_POINTER_TYPE_RESERVED_ADDR,
};
enum { HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_SEGMENT_GROUP = 3 };
enum {
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
};
struct hsa_agent_t { uint64_t handle; };
struct hsa_amd_memory_pool_t { uint64_t handle; };
struct hsa_amd_memory_pool_link_info_t { char a[20]; hsa_amd_link_info_type_t link_type; uint32_t numa_distance; };
struct hsa_amd_pointer_info_t {
    uint32_t size;
    hsa_amd_pointer_type_t type;
    void *agentBaseAddress, *hostBaseAddress;
    size_t sizeInBytes;
    void *a;
    hsa_agent_t agentOwner;
    uint32_t b;
};
#endif
