// The double's memory. Each GPU has a range of addresses that the host cannot touch, and no address is used twice.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>

namespace memory {

constexpr size_t PAGE = 4096, RANGE = size_t(1) << 39, GUARD = 256, MOST_POISONED = 16 << 20;
constexpr char POISON = char(0xCD);

enum Kind { DEVICE, PINNED, MANAGED, OPENED };
struct Allocation {
    char *base;
    size_t size;
    Kind kind;
    int gpu;
    int file = -1;  // What holds the bytes, once processes share them.
    int card = 0;  // Whose the bytes are, if they were opened.

    bool guards_intact() const {
        auto clean = [](char *from) { return std::count(from, from + GUARD, POISON) == GUARD; };
        return clean(base - GUARD) && clean(base + size);
    }
};

struct Range {
    char *base = nullptr;
    size_t used = 0;

    bool holds(const void *address) const { return base && uintptr_t(address) - uintptr_t(base) < RANGE; }
    void protect(int access) const { mprotect(base, used, access); }

    // Null if the addresses have run out. The whole range is left open.
    char *take(size_t size) {
        if (!base) base = (char *)mmap(nullptr, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        size_t span = pages(size);
        if (base == MAP_FAILED || span > RANGE - used) return nullptr;
        char *start = base + used + GUARD;
        used += span;
        protect(PROT_READ | PROT_WRITE);
        memset(start - GUARD, POISON, GUARD + std::min(size, MOST_POISONED));
        memset(start + size, POISON, GUARD);
        return start;
    }

    static void release(const Allocation &old) {
        char *start = old.base - GUARD;
        if (old.file < 0) return void(madvise(start, pages(old.size), MADV_DONTNEED));
        mmap(start, pages(old.size), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        close(old.file);
    }
    static size_t pages(size_t size) { return (size + 2 * GUARD + PAGE - 1) / PAGE * PAGE; }
};

// Lets the host reach a GPU's memory while it does that GPU's work.
struct Opened {
    const Range &range;
    explicit Opened(const Range &range) : range(range) { range.protect(PROT_READ | PROT_WRITE); }
    ~Opened() { range.protect(PROT_NONE); }
};

// Never destroyed: other threads may still call while the process exits.
static auto &allocations = *new std::map<const char *, Allocation>;
static Range mapped_host;

// The live allocation that holds all of these bytes, or null.
static const Allocation *find(const void *address, size_t size) {
    auto after = allocations.upper_bound((const char *)address);
    if (after == allocations.begin()) return nullptr;
    const Allocation &found = std::prev(after)->second;
    size_t offset = (const char *)address - found.base;
    return offset <= found.size && size <= found.size - offset ? &found : nullptr;
}

static bool is_host_page(const void *address) {
    unsigned char resident;
    // Small numbers are left alone: they are more often a kernel's scalars than the addresses of a fixed program.
    return uintptr_t(address) >> 40 && !mincore((void *)(uintptr_t(address) & ~(PAGE - 1)), 1, &resident);
}

}  // namespace memory
