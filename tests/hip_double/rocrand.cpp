// The double of rocRAND. Its numbers are not the real one's. They reach the device through the double of HIP, which
// so checks the stream, the current device and the bounds.
#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <random>

#include "control.h"
#include "work.h"

namespace {

enum { SUCCESS, NOT_CREATED = 101, TYPE_ERROR = 103, LAUNCH_FAILURE = 107, INTERNAL_ERROR, PHILOX = 404 };

struct Generator {
    int gpu;
    void *stream;
    std::mt19937_64 engine;
};

// Never destroyed: other threads may still call while the process exits.
auto &generators = *new std::map<uintptr_t, Generator>;
auto &lock = *new std::mutex;

template <class Body> int with(const char *call, uintptr_t handle, Body body) {
    int gpu = double_current_device();
    if (double_should_fail(call)) return INTERNAL_ERROR;
    std::lock_guard guard(lock);
    auto found = generators.find(handle);
    if (found == generators.end()) return double_misuse(call, "not a live generator"), NOT_CREATED;
    if (found->second.gpu != gpu) return double_misuse(call, "a generator of another device"), LAUNCH_FAILURE;
    return body(found->second);
}

template <class T, class Draw> int generate(const char *call, uintptr_t handle, T *out, size_t n, Draw draw) {
    return with(call, handle, [&](Generator &generator) {
        std::vector<T> values(n);
        for (T &value : values) value = draw(generator.engine);
        auto store = [=] { std::copy(values.begin(), values.end(), out); };
        return double_enqueue(call, generator.stream, {{out, n * sizeof(T)}}, store) ? LAUNCH_FAILURE : SUCCESS;
    });
}

// In (0, 1], as the real ones are, but so coarse that 1 is sure to come.
double uniform(std::mt19937_64 &engine) { return (engine() % 1024 + 1) / 1024.0; }

}  // namespace

extern "C" {
int rocrand_create_generator(uintptr_t *handle, int type) {
    static uintptr_t next;
    int gpu = double_current_device();
    if (double_should_fail(__func__)) return INTERNAL_ERROR;
    if (type != PHILOX) return double_misuse(__func__, "a type that the double lacks"), TYPE_ERROR;
    std::lock_guard guard(lock);
    generators[*handle = next += 16] = {gpu};
    double_count(GENERATORS, 1);
    return SUCCESS;
}
int rocrand_destroy_generator(uintptr_t handle) {
    return with(__func__, handle, [&](Generator &) { return generators.erase(handle), double_count(GENERATORS, -1), SUCCESS; });
}
int rocrand_set_seed(uintptr_t handle, unsigned long long seed) {
    return with(__func__, handle, [&](Generator &generator) { return generator.engine.seed(seed), SUCCESS; });
}
int rocrand_set_stream(uintptr_t handle, void *stream) {
    return with(__func__, handle, [&](Generator &generator) { return generator.stream = stream, SUCCESS; });
}
int rocrand_generate(uintptr_t handle, unsigned *out, size_t n) {
    return generate(__func__, handle, out, n, [](std::mt19937_64 &engine) { return engine(); });
}
int rocrand_generate_uniform(uintptr_t handle, float *out, size_t n) {
    return generate(__func__, handle, out, n, uniform);
}
int rocrand_generate_uniform_double(uintptr_t handle, double *out, size_t n) {
    return generate(__func__, handle, out, n, uniform);
}
int rocrand_generate_normal(uintptr_t handle, float *out, size_t n, float mean, float deviation) {
    return generate(__func__, handle, out, n, std::normal_distribution(mean, deviation));
}
int rocrand_generate_normal_double(uintptr_t handle, double *out, size_t n, double mean, double deviation) {
    return generate(__func__, handle, out, n, std::normal_distribution(mean, deviation));
}
}
