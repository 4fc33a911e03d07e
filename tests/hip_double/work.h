// How the double of a library on top of HIP queues work of its own.
#pragma once
#include <functional>
#include <vector>

struct Bytes {
    const void *start;
    size_t size;
};

extern "C" int double_current_device();
extern "C" bool double_device_is_full();

// Not 0, and a misuse, unless the stream and all of `used` are live and belong to the current device.
extern "C" int double_enqueue(const char *call, void *stream, std::vector<Bytes> used, std::function<void()> work);
