// Streams and events.
#pragma once
#include "state.h"

// An event keeps a bare pointer to its stream, which the real one follows without asking whether it still exists.
#define REQUIRE_ITS_STREAM(event) \
    REQUIRE(!event->stream || all.streams[event->stream], hipErrorInvalidHandle, "an event whose stream is destroyed")

API(hipDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = LOW; *greatest = HIGH)

API(hipStreamCreateWithPriority, (hipStream_t *handle, unsigned flags, int priority),
    REQUIRE(flags <= hipStreamNonBlocking && HIGH <= priority && priority <= LOW, hipErrorInvalidValue, "flags");
    if (full()) return hipErrorOutOfMemory;
    all.streams.add(handle, {current, !flags});
    double_count(STREAMS, 1))

API(hipStreamDestroy, (hipStream_t handle),
    FIND(stream, all.streams, handle);
    Mark::end_of(stream).reach();
    all.streams.live.erase(handle);
    double_count(STREAMS, -1))

API(hipStreamSynchronize, (hipStream_t handle),
    FIND_STREAM(stream, handle);
    REQUIRE_NO_CAPTURE(stream);
    if (DOUBLE_MAJOR < 6 || !handle) order_with_null(stream);  // From 6 a stream's wait leaves the null stream out.
    Mark::end_of(stream).reach())

// It spoils a capture on any thread, whatever the capture's mode.
API(hipDeviceSynchronize, (),
    for (auto &[handle, stream] : all.streams.live) { REQUIRE_NO_CAPTURE(stream); }
    finish(current))

API(hipStreamWaitEvent, (hipStream_t handle, hipEvent_t which, unsigned flags),
    FIND_STREAM(stream, handle);
    FIND(event, all.events, which);
    REQUIRE_NO_CAPTURE(stream);
    REQUIRE(!flags && event->time, hipErrorInvalidValue, "flags, or an event that was never recorded");
    if (DOUBLE_MAJOR < 6) { REQUIRE_ITS_STREAM(event); }
    event->mark.hold(*stream))

API(hipEventCreateWithFlags, (hipEvent_t *handle, unsigned flags),
    REQUIRE(!(flags & ~hipEventDisableTiming), hipErrorInvalidValue, "flags that the double lacks");
    all.events.add(handle, {current, !flags});
    all.timed_events += !flags;
    double_count(EVENTS, 1))
extern "C" long double_timed_events() { return all.timed_events; }

API(hipEventDestroy, (hipEvent_t handle),
    FIND(event, all.events, handle);
    all.events.live.erase(handle);
    double_count(EVENTS, -1))

API(hipEventRecord, (hipEvent_t which, hipStream_t handle),
    FIND_STREAM(stream, handle);
    FIND(event, all.events, which);
    REQUIRE_CURRENT(stream);
    REQUIRE_CURRENT(event);
    REQUIRE_NO_CAPTURE(stream);
    auto time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time] { *time = Clock::now(); });
    *event = {current, event->timed, Mark::end_of(stream), time, handle})

API(hipEventQuery, (hipEvent_t handle),
    FIND(event, all.events, handle);
    REQUIRE_ITS_STREAM(event);
    if (!event->poll()) return hipErrorNotReady)

API(hipEventSynchronize, (hipEvent_t handle),
    FIND(event, all.events, handle);
    REQUIRE_ITS_STREAM(event);
    event->mark.reach())

API(hipEventElapsedTime, (float *milliseconds, hipEvent_t first, hipEvent_t second),
    FIND(start, all.events, first);
    FIND(end, all.events, second);
    REQUIRE(start->time && end->time && start->gpu == end->gpu, hipErrorInvalidHandle, "events that do not match");
    REQUIRE(start->timed && end->timed, hipErrorInvalidHandle, "an event that was made without timing");
    if (start == end && !start->poll()) return hipErrorNotReady;
    REQUIRE(start->mark.reached() && end->mark.reached(), hipErrorNotReady, "an event that has not completed");
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count())
