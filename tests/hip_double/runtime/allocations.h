// Allocations, and the copies and fills of them.
#pragma once
#include "../work.h"
#include "state.h"

API(hipMalloc, (void **address, size_t size), return allocate(address, size, memory::DEVICE))
API(hipHostMalloc, (void **address, size_t size, unsigned), return allocate(address, size, memory::PINNED))
API(hipMallocManaged, (void **address, size_t size, unsigned flags),
    REQUIRE(flags == hipMemAttachGlobal, hipErrorInvalidValue, "flags");
    return allocate(address, size, memory::MANAGED))
API(hipFree, (void *address), return release(address, false))
API(hipHostFree, (void *address), return release(address, true))

API(hipMemcpyAsync, (void *dst, const void *src, size_t size, hipMemcpyKind kind, hipStream_t handle),
    FIND_STREAM(stream, handle);
    REQUIRE_CURRENT(stream);
    REQUIRE(kind == hipMemcpyDefault, hipErrorInvalidValue, "a direction that the double lacks");
    REQUIRE(usable(dst, size) && usable(src, size), hipErrorInvalidValue, "bytes outside a live allocation");
    REQUIRE(size_t(labs((char *)dst - (char *)src)) >= size, hipErrorInvalidValue, "ranges that overlap");
    int to = owner(dst), from = owner(src);
    REQUIRE(to == current || from == current || (to == HOST && from == HOST), hipErrorInvalidValue,
            "memory of another device");
    int peer = to == current ? from : to;
    // The real one would go through the host, and stall both devices.
    REQUIRE(peer == HOST || peer == current || all.gpus[current].peers.count(peer), hipErrorInvalidValue,
            "memory of a peer whose access is not enabled");
    enqueue_on_memory(stream, {dst, src}, peer, [=] { memcpy(dst, src, size); }))

API(hipMemsetAsync, (void *dst, int value, size_t size, hipStream_t handle),
    FIND_STREAM(stream, handle);
    REQUIRE_CURRENT(stream);
    REQUIRE(memory::find(dst, size), hipErrorInvalidValue, "bytes outside a live allocation");
    REQUIRE(owner(dst) == current || owner(dst) == HOST, hipErrorInvalidValue, "memory of another device");
    enqueue_on_memory(stream, {dst}, HOST, [=] { memset(dst, value, size); }))

extern "C" int double_current_device() { return current; }
extern "C" bool double_device_is_full() { return full(); }

extern "C" int double_enqueue(const char *name, void *handle, vector<Bytes> used, std::function<void()> work) {
    std::lock_guard guard(all.lock);
    call = name;
    FIND_STREAM(stream, handle);
    REQUIRE_CURRENT(stream);
    vector<const void *> addresses;
    for (auto [start, size] : used) {
        REQUIRE(memory::find(start, size), hipErrorInvalidValue, "bytes outside a live allocation");
        REQUIRE(owner(start) == current || owner(start) == HOST, hipErrorInvalidValue, "memory of another device");
        addresses.push_back(start);
    }
    enqueue_on_memory(stream, addresses, HOST, work);
    return hipSuccess;
}
