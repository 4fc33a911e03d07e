// The owners of addresses, access to peers, and memory that other processes open.
#pragma once
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "state.h"

namespace {

constexpr size_t BLOCK = 2 << 20;

// What an IPC handle holds. The memory is a file that its owner keeps open.
struct Token {
    pid_t owner;
    int file;
    ino_t inode;
    size_t size;
    int slot, partition;
};
static_assert(sizeof(Token) <= sizeof(hipIpcMemHandle_t));

// What other libraries have locked with hipHostRegister, or have had from HSA behind HIP's back.
auto &foreign = *new vector<Owned>;

// Unlike `memory::find`, this leaves out the address just past the end.
const memory::Allocation *around(const void *address) { return memory::find(address, 1); }

Owned owned(const void *address) {
    for (const Owned &other : foreign)
        if (size_t((const char *)address - other.base) < other.size) return other;
    const memory::Allocation *found = around(address);
    if (!found) return {};
    if (found->kind == memory::OPENED) return {Owned::OPENED, found->base, found->size, found->card};
    auto how = found->kind == memory::MANAGED ? Owned::MIGRATING : Owned::ALLOCATED;
    return {how, found->base, found->size, found->kind == memory::DEVICE ? all.gpus[found->gpu].card : -1};
}

[[maybe_unused]] const bool told_hsa = double_owner = [](const void *address) {
    std::lock_guard guard(all.lock);
    return owned(address);
};

bool map_over(const memory::Allocation &place, int file) {
    void *start = place.base - memory::GUARD;
    return mmap(start, memory::Range::pages(place.size), PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0) == start;
}

}  // namespace

API(hipHostRegister, (void *address, size_t size, unsigned), foreign.push_back({Owned::LOCKED, (char *)address, size, -1}))

extern "C" void double_claim_for_hsa(char *address, size_t size, int card) {
    foreign.push_back({Owned::ALLOCATED, address, size, card});
}

API(hipPointerGetAttributes, (hipPointerAttribute_t *attributes, const void *address),
    REQUIRE(address, hipErrorInvalidValue, "a null address");
    const memory::Allocation *found = around(address);
    *attributes = {};
    if (!found && !owned(address).how) {
        attributes->device = -2;
        return DOUBLE_MAJOR < 6 ? hipErrorInvalidValue : hipSuccess;
    }
    // Like the real one, it takes whatever else HSA allocated for memory of device 0.
    memory::Kind kind = found ? found->kind : owned(address).how == Owned::LOCKED ? memory::PINNED : memory::DEVICE;
    bool on_host = kind == memory::PINNED || kind == memory::MANAGED;
    attributes->type = kind == memory::MANAGED ? hipMemoryTypeManaged : on_host ? hipMemoryTypeHost : hipMemoryTypeDevice;
    attributes->device = !found || (kind == memory::OPENED && DOUBLE_MAJOR < 6) ? 0 : found->gpu;
    attributes->devicePointer = (void *)address;
    attributes->hostPointer = on_host ? (void *)address : nullptr;
    attributes->isManaged = kind == memory::MANAGED)

API(hipMemGetAddressRange, (void **base, size_t *size, void *address),
    Owned found = owned(address);
    REQUIRE(found.how, hipErrorNotFound, "an address outside a live allocation");
    *base = around(address) ? found.base : nullptr;
    *size = around(address) || found.how == Owned::LOCKED ? found.size : SIZE_MAX)

API(hipDeviceCanAccessPeer, (int *can, int index, int peer),
    REQUIRE_GPU(index);
    REQUIRE_GPU(peer);
    *can = index != peer && all.gpus[index].reaches(all.gpus[peer]))

API(hipDeviceEnablePeerAccess, (int peer, unsigned flags),
    REQUIRE_GPU(peer);
    REQUIRE(!flags, hipErrorInvalidValue, "flags");
    REQUIRE(peer != current && all.gpus[current].reaches(all.gpus[peer]), hipErrorInvalidDevice, "not a peer");
    if (!all.gpus[current].peers.insert(peer).second) return hipErrorPeerAccessAlreadyEnabled)

API(hipIpcGetMemHandle, (hipIpcMemHandle_t *handle, void *address),
    auto *found = const_cast<memory::Allocation *>(around(address));
    REQUIRE(found && found->base == address && found->kind == memory::DEVICE, hipErrorInvalidValue,
            "not the start of an allocation on a device");
    REQUIRE_CURRENT(found);
    // The real one cuts small allocations from blocks, and maps the whole block in the other process.
    REQUIRE(found->size % BLOCK == 0, hipErrorInvalidValue, "memory whose block may hold other allocations");
    Gpu &gpu = all.gpus[current];
    if (found->file < 0) {
        memory::Opened reachable(gpu.range);
        int file = memfd_create("hip-double", MFD_CLOEXEC);
        ssize_t span = memory::Range::pages(found->size);
        if (write(file, found->base - memory::GUARD, span) != span || !map_over(*found, file)) abort();
        found->file = file;
    }
    struct stat about;
    fstat(found->file, &about);
    Token token{getpid(), found->file, about.st_ino, found->size, gpu.slot, gpu.partition};
    *handle = {};
    memcpy(handle, &token, sizeof token))

API(hipIpcOpenMemHandle, (void **address, hipIpcMemHandle_t handle, unsigned flags),
    Token token;
    memcpy(&token, &handle, sizeof token);
    REQUIRE(flags == hipIpcMemLazyEnablePeerAccess && token.size, hipErrorInvalidValue, "flags, or an empty handle");
    REQUIRE(token.owner != getpid(), hipErrorInvalidContext, "a handle of this very process");
    Gpu &gpu = all.gpus[current];
    REQUIRE(gpu.slot == token.slot, hipErrorInvalidValue, "a handle of another card");
    int file = open(("/proc/" + std::to_string(token.owner) + "/fd/" + std::to_string(token.file)).c_str(), O_RDWR | O_CLOEXEC);
    struct stat about;
    if (fstat(file, &about) || about.st_ino != token.inode) return close(file), hipErrorInvalidDevicePointer;
    memory::Allocation opened{gpu.range.take(token.size), token.size, memory::OPENED, current, file};
    const auto &cards = *double_cards();
    for (size_t card = 0; card < cards.size(); card++)
        if (cards[card].slot == token.slot && cards[card].partition == token.partition) opened.card = card;
    if (flock(file, LOCK_SH) || !map_over(opened, file)) abort();
    gpu.range.protect(PROT_NONE);
    memory::allocations[opened.base] = opened;
    double_count(ALLOCATIONS, 1);
    *address = opened.base)

// Before 6.2 it does not wait for the device, so work that still needs the memory is a misuse when it runs.
API(hipIpcCloseMemHandle, (void *address),
    const memory::Allocation *opened = around(address);
    REQUIRE(opened && opened->base == address && opened->kind == memory::OPENED, hipErrorInvalidValue,
            "not the start of memory that was opened");
    REQUIRE_CURRENT(opened);
    if (DOUBLE_MAJOR >= 6) finish(current);
    forget(*opened))
