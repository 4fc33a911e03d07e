// The objects of the double of HIP, and the checks and steps that its functions share.
#pragma once
#include <dlfcn.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "../api.h"
#include "../control.h"
#include "../kernel.h"
#include "../machine.h"
#include "memory.h"
#include "streams.h"

using std::shared_ptr;
using std::string;
using std::vector;
using Clock = std::chrono::steady_clock;

namespace {

constexpr long SHARED_BYTES = 64 << 10;
constexpr int LOW = 1, HIGH = -1;

struct Gpu : Card {
    int card;
    memory::Range range;
    size_t in_use = 0;
    shared_ptr<Stream> null_stream;
    std::set<int> peers;

    int wave_size() const { return cdna() ? 64 : 32; }
};
struct Event {
    int gpu;
    bool timed;
    Mark mark;
    shared_ptr<Clock::time_point> time;
    hipStream_t stream = nullptr;
    int queries = 0;

    // Late, but a loop that polls must end.
    bool poll() {
        if (++queries > 2) mark.reach();
        return mark.reached();
    }
};
// Work holds a copy for as long as it is queued, or is part of a graph.
struct Users {
    shared_ptr<int> count = std::make_shared<int>();

    bool any() const { return count.use_count() > 1; }
};
struct Module {
    int gpu;
    void *library;
    Users users;
};
struct GraphExec {
    Graph graph;
    Users users;
};
struct Function {
    const void *module;
    const DoubleKernel *kernel;
};

// Handles are never reused, so that a stale one is always caught.
template <class T> struct Table {
    std::map<const void *, shared_ptr<T>> live;

    template <class Handle> void add(Handle *handle, T value) {
        static uintptr_t next;
        *handle = (Handle)(next += 16);
        live[*handle] = std::make_shared<T>(std::move(value));
    }
    shared_ptr<T> operator[](const void *handle) const { return live.count(handle) ? live.at(handle) : nullptr; }
};

struct State {
    std::mutex lock;
    pid_t starter = 0;
    long timed_events = 0;
    vector<Gpu> gpus;
    Table<Stream> streams;
    Table<Event> events;
    Table<Module> modules;
    Table<Function> functions;
    Table<Graph> graphs;
    Table<GraphExec> executables;
} &all = *new State;  // Never destroyed: other threads may still call while the process exits.

thread_local int current;
thread_local hipError_t last_error;
thread_local const char *call;

void start() {
    all.starter = getpid();
    if (!dlopen(DOUBLE_COMGR, RTLD_LAZY)) return;  // By bare name. Without it, the real one passes over every GPU.
    const auto &cards = *double_cards();
    const char *filter = getenv("HIP_VISIBLE_DEVICES") ? getenv("HIP_VISIBLE_DEVICES") : getenv("CUDA_VISIBLE_DEVICES");
    for (int card : visible(filter, cards.size())) all.gpus.push_back({cards[card], card});
    int index = 0;
    for (Gpu &gpu : all.gpus) gpu.null_stream = std::make_shared<Stream>(Stream{index++});
}

hipError_t misuse(hipError_t status, const char *what) {
    double_misuse(call, what);
    return status;
}

hipError_t guarded(const char *name, const std::function<hipError_t()> &body) {
    call = name;
    if (all.starter && all.starter != getpid()) {  // The real one hangs.
        double_misuse(name, "a call in a forked child");
        abort();
    }
    std::lock_guard guard(all.lock);
    bool first = !all.starter;
    if (first) start();
    hipError_t status;
    if (double_should_fail(name))
        status = strstr(name, "Malloc") ? hipErrorOutOfMemory : hipErrorUnknown;
    else if (all.gpus.empty() && strcmp(name, "hipRuntimeGetVersion"))
        status = DOUBLE_MAJOR < 6 && first ? hipErrorInvalidDevice : hipErrorNoDevice;
    else
        status = body();
    // Up to 6 this is the last call's status. From 7 it is the last failure.
    if (DOUBLE_MAJOR < 7 || (status != hipSuccess && status != hipErrorNotReady)) last_error = status;
    return status;
}

#define API(name, parameters, ...) \
    extern "C" hipError_t name parameters { return guarded(__func__, [&] { __VA_ARGS__; return hipSuccess; }); }
#define REQUIRE(condition, status, what) if (!(condition)) return misuse(status, what)
#define FIND(variable, table, handle) \
    auto variable = table[handle];    \
    REQUIRE(variable, hipErrorInvalidHandle, "a handle that is not among the live " #table)
#define FIND_STREAM(variable, handle)                                              \
    auto variable = handle ? all.streams[handle] : all.gpus[current].null_stream; \
    REQUIRE(variable, hipErrorInvalidHandle, "not a live stream")
#define REQUIRE_CURRENT(object) \
    REQUIRE(object->gpu == current, hipErrorInvalidHandle, "the " #object " is not of the current device")
#define REQUIRE_NO_CAPTURE(stream)                                                \
    if (stream->capture) stream->capture->invalidated = true;                     \
    REQUIRE(!stream->capture, hipErrorStreamCaptureUnsupported, "a stream is being captured")
#define REQUIRE_GPU(index) REQUIRE(size_t(index) < all.gpus.size(), hipErrorInvalidDevice, "no such device")

// The null stream and the blocking streams of a device wait for each other.
void order_with_null(const shared_ptr<Stream> &stream) {
    auto null_stream = all.gpus[stream->gpu].null_stream;
    if (stream->blocking) Mark::end_of(null_stream).hold(*stream);
    if (stream != null_stream) return;
    for (auto &[handle, other] : all.streams.live)
        if (other->gpu == stream->gpu && other->blocking) Mark::end_of(other).hold(*stream);
}

void enqueue(const shared_ptr<Stream> &stream, std::function<void()> work) {
    if (stream->capture) return stream->capture->work.push_back(std::move(work));
    order_with_null(stream);
    stream->pending.push_back(std::move(work));
}

constexpr int HOST = -1;

// The GPU whose memory an address is in, live or not.
int owner(const void *address) {
    for (size_t index = 0; index < all.gpus.size(); index++)
        if (all.gpus[index].range.holds(address)) return index;
    return HOST;
}

bool ours(const void *address) { return owner(address) != HOST || memory::mapped_host.holds(address); }

// Streams and library handles take some device memory too.
bool full() { return all.gpus[current].memory - all.gpus[current].in_use < 256; }

hipError_t allocate(void **address, size_t size, memory::Kind kind) {
    REQUIRE(size, hipErrorInvalidValue, "an empty allocation");
    Gpu &gpu = all.gpus[current];
    if (size > gpu.memory - gpu.in_use) return hipErrorOutOfMemory;
    char *base = (kind == memory::DEVICE ? gpu.range : memory::mapped_host).take(size);
    gpu.range.protect(PROT_NONE);
    if (!base) return hipErrorOutOfMemory;
    memory::allocations[base] = {base, size, kind, current};
    gpu.in_use += size;
    double_count(ALLOCATIONS, 1);
    *address = base;
    return hipSuccess;
}

void finish(int gpu) {
    Mark::end_of(all.gpus[gpu].null_stream).reach();
    for (auto &[handle, stream] : all.streams.live)
        if (stream->gpu == gpu) Mark::end_of(stream).reach();
}

void forget(memory::Allocation old) {
    memory::Range::release(old);
    memory::allocations.erase(old.base);
    double_count(ALLOCATIONS, -1);
}

// Like the real one, it first waits for every stream of the device that made the memory, and of no other.
hipError_t release(void *address, bool pinned) {
    const memory::Allocation *old = memory::find(address, 0);
    REQUIRE(old && old->base == address, hipErrorInvalidValue, "not the start of a live allocation");
    REQUIRE(old->kind != memory::OPENED && (old->kind == memory::PINNED) == pinned, hipErrorInvalidValue,
            "the wrong kind of memory");
    REQUIRE(old->file < 0 || !flock(old->file, LOCK_EX | LOCK_NB), hipErrorInvalidValue,
            "memory that another process has open");
    finish(old->gpu);
    all.gpus[old->gpu].in_use -= old->size;
    forget(*old);
    return hipSuccess;
}

// Queues work on memory of the current device, or of a `peer` too, and checks `addresses` when it runs.
void enqueue_on_memory(
    const shared_ptr<Stream> &stream, vector<const void *> addresses, int peer, std::function<void()> work
) {
    enqueue(stream, [=, name = call, gpu = current] {
        memory::Opened own(all.gpus[gpu].range), other(all.gpus[peer == HOST ? gpu : peer].range);
        work();
        for (const void *address : addresses) {
            if (!ours(address)) continue;
            const memory::Allocation *used = memory::find(address, 0);
            if (!used) double_misuse(name, "memory was freed before the work ran");
            else if (!used->guards_intact()) double_misuse(name, "a write outside an allocation");
        }
    });
}

bool usable(const void *address, size_t size) { return ours(address) ? !!memory::find(address, size) : !!address; }

const char *error_name(hipError_t status) {
    switch (status) {
#define NAMED(name) case name: return #name;
        NAMED(hipSuccess) NAMED(hipErrorInvalidValue) NAMED(hipErrorOutOfMemory) NAMED(hipErrorInvalidConfiguration)
        NAMED(hipErrorNoDevice) NAMED(hipErrorInvalidDevice) NAMED(hipErrorInvalidImage) NAMED(hipErrorNoBinaryForGpu)
        NAMED(hipErrorInvalidHandle) NAMED(hipErrorNotFound) NAMED(hipErrorNotReady) NAMED(hipErrorLaunchFailure)
        NAMED(hipErrorIllegalState) NAMED(hipErrorStreamCaptureUnsupported) NAMED(hipErrorStreamCaptureInvalidated)
        NAMED(hipErrorInvalidContext) NAMED(hipErrorInvalidDevicePointer) NAMED(hipErrorPeerAccessAlreadyEnabled)
        default: return "hipErrorUnknown";
    }
}

}  // namespace
