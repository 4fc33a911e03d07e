// Streams that run as late as they may: work is done only when something waits for it, and then only that work.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

// What a stream was given while it was being captured.
struct Graph {
    int gpu;
    std::vector<std::function<void()>> work;
    bool invalidated = false;
};

struct Stream {
    int gpu;
    bool blocking;
    std::deque<std::function<void()>> pending;
    unsigned long finished = 0;
    std::shared_ptr<Graph> capture;
};

// A place in a stream: the end of what had been queued when it was made.
struct Mark {
    std::shared_ptr<Stream> stream;
    unsigned long count = 0;

    static Mark end_of(std::shared_ptr<Stream> stream) { return {stream, stream->finished + stream->pending.size()}; }
    bool reached() const { return !stream || stream->finished >= count; }

    void reach() const {
        while (!reached()) {
            stream->pending.front()();
            stream->pending.pop_front();
            stream->finished++;
        }
    }

    void hold(Stream &waiter) const {
        if (!reached()) waiter.pending.push_back([mark = *this] { mark.reach(); });
    }
};
