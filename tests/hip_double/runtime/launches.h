// Modules, launches and graphs.
#pragma once
#include <dlfcn.h>

#include "grid.h"
#include "state.h"

API(hipModuleLoadData, (hipModule_t *handle, const void *image),
    auto head = (const CodeObject *)image;
    // Clang's bundles, plain and compressed, never have code for the double's GPUs.
    if (!memcmp(image, "__CLANG_", 8) || !memcmp(image, "CCOB", 4)) return hipErrorInvalidValue;
    if (memcmp(head->magic, CODE_MAGIC, sizeof CODE_MAGIC)) return hipErrorInvalidImage;
    REQUIRE(all.gpus[current].architecture == head->architecture, hipErrorNoBinaryForGpu, "code for another GPU");
    char path[] = DOUBLE_ROOT "/module-XXXXXX";
    int file = mkstemp(path);
    void *library = write(file, head + 1, head->size) == ssize_t(head->size) ? dlopen(path, RTLD_NOW) : nullptr;
    close(file);
    unlink(path);
    if (!library) return hipErrorInvalidImage;
    all.modules.add(handle, {current, library});
    double_count(MODULES, 1))

API(hipModuleUnload, (hipModule_t handle),
    FIND(module, all.modules, handle);
    REQUIRE(!module->users.any(), hipErrorInvalidValue, "a module whose kernels are still queued, or in a graph");
    dlclose(module->library);
    all.modules.live.erase(handle);
    double_count(MODULES, -1))

API(hipModuleGetFunction, (hipFunction_t *function, hipModule_t handle, const char *name),
    FIND(module, all.modules, handle);
    REQUIRE_CURRENT(module);
    auto kernel = (const DoubleKernel *)dlsym(module->library, (string("double_kernel_") + name).c_str());
    if (!kernel || !dlsym(module->library, name)) return hipErrorNotFound;  // It may lack extern "C".
    all.functions.add(function, {handle, kernel}))

// Like the real one, it pays no heed to the kernel's launch bound.
API(hipModuleOccupancyMaxPotentialBlockSize, (int *blocks, int *threads, hipFunction_t handle, size_t, int limit),
    FIND(function, all.functions, handle);
    FIND(module, all.modules, function->module);
    REQUIRE_CURRENT(module);
    *blocks = 8;
    *threads = limit ? std::min<int>(limit, grid::MAX_THREADS) : grid::MAX_THREADS)

API(hipModuleLaunchKernel,
    (hipFunction_t which, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
     unsigned dynamic_shared, hipStream_t handle, void **parameters, void **extra),
    FIND_STREAM(stream, handle);
    FIND(function, all.functions, which);
    FIND(module, all.modules, function->module);
    REQUIRE_CURRENT(stream);
    REQUIRE_CURRENT(module);
    const DoubleKernel *kernel = function->kernel;
    REQUIRE(parameters && !extra && !dynamic_shared, hipErrorInvalidValue, "only kernelParams may be given");
    for (uint64_t threads : {uint64_t(gx) * bx, uint64_t(gy) * by, uint64_t(gz) * bz})
        REQUIRE(!(threads >> 32), hipErrorInvalidConfiguration, "an axis of 2^32 threads");
    REQUIRE(gx && gy && gz && bx && by && bz, hipErrorInvalidValue, "an empty axis");
    REQUIRE(1.0 * bx * by * bz <= grid::MAX_THREADS, hipErrorInvalidValue, "a block larger than any may be");
    REQUIRE(!(gx >> 31) && gy <= 1 << 16 && gz <= 1 << 16, hipErrorInvalidValue, "too many blocks along an axis");
    REQUIRE(1.0 * bx * by * bz <= kernel->max_threads, hipErrorLaunchFailure, "a block past the launch bound");
    REQUIRE(kernel->shared_end - kernel->shared_begin <= SHARED_BYTES, hipErrorInvalidValue, "too much shared memory");

    // Arguments are copied now. Any eight bytes of them that look like an address are taken for one.
    vector<vector<void *>> arguments;
    vector<const void *> addresses;
    for (int i = 0; kernel->sizes[i]; i++) {
        memcpy(arguments.emplace_back((kernel->sizes[i] + 7) / 8).data(), parameters[i], kernel->sizes[i]);
        for (void *word : arguments.back()) {
            REQUIRE(ours(word) || !memory::is_host_page(word), hipErrorInvalidValue, "pageable host memory");
            if (!ours(word)) continue;
            REQUIRE(owner(word) == current || owner(word) == HOST, hipErrorInvalidValue, "memory of another device");
            REQUIRE(memory::find(word, 0), hipErrorInvalidValue, "an address outside a live allocation");
            addresses.push_back(word);
        }
    }
    int wave_size = all.gpus[current].wave_size();
    enqueue_on_memory(stream, addresses, HOST, [=, held = module->users]() mutable {
        vector<void *> pointers;
        for (auto &argument : arguments) pointers.push_back(argument.data());
        grid::run(kernel, pointers.data(), {gx, gy, gz}, {bx, by, bz}, wave_size);
    }))

// Graphs. A capture has one stream: events, which could fork it, are refused there.

API(hipStreamBeginCapture, (hipStream_t handle, hipStreamCaptureMode mode),
    REQUIRE(handle, hipErrorStreamCaptureUnsupported, "the null stream");
    FIND(stream, all.streams, handle);
    REQUIRE_CURRENT(stream);
    REQUIRE(mode == hipStreamCaptureModeRelaxed, hipErrorInvalidValue, "a mode that forbids allocations elsewhere");
    REQUIRE(!stream->blocking, hipErrorInvalidValue, "a capture that any use of the null stream would spoil");
    REQUIRE(!stream->capture, hipErrorIllegalState, "the stream is being captured already");
    stream->capture = std::make_shared<Graph>(Graph{current}))

API(hipStreamEndCapture, (hipStream_t handle, hipGraph_t *result),
    FIND(stream, all.streams, handle);
    REQUIRE(stream->capture, hipErrorIllegalState, "the stream is not being captured");
    auto graph = std::move(stream->capture);
    *result = nullptr;
    if (graph->invalidated) return hipErrorStreamCaptureInvalidated;
    all.graphs.add(result, *graph);
    double_count(GRAPHS, 1))

API(hipGraphInstantiateWithFlags, (hipGraphExec_t *result, hipGraph_t handle, unsigned long long flags),
    FIND(graph, all.graphs, handle);
    REQUIRE_CURRENT(graph);
    REQUIRE(!flags, hipErrorInvalidValue, "flags that the double lacks");
    all.executables.add(result, {*graph});
    double_count(GRAPHS, 1))

API(hipGraphDestroy, (hipGraph_t handle),
    FIND(graph, all.graphs, handle);
    all.graphs.live.erase(handle);
    double_count(GRAPHS, -1))

API(hipGraphLaunch, (hipGraphExec_t which, hipStream_t handle),
    FIND_STREAM(stream, handle);
    FIND(executable, all.executables, which);
    const Graph *graph = &executable->graph;
    REQUIRE_CURRENT(stream);
    REQUIRE_CURRENT(graph);
    REQUIRE_NO_CAPTURE(stream);
    enqueue(stream, [graph, executable, held = executable->users] {
        for (auto &work : graph->work) work();
    }))

API(hipGraphExecDestroy, (hipGraphExec_t handle),
    FIND(executable, all.executables, handle);
    // From 6.2 each launch holds on to its graph.
    REQUIRE(DOUBLE_MAJOR >= 6 || !executable->users.any(), hipErrorInvalidValue, "a graph whose launches are still queued");
    all.executables.live.erase(handle);
    double_count(GRAPHS, -1))
