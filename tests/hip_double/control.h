// What the double's libraries share with each other and with tests: injected failures, misuse and live objects.
#pragma once

enum Resource { STREAMS, EVENTS, MODULES, ALLOCATIONS, PROGRAMS, GRAPHS, HANDLES, GENERATORS, RESOURCES };

extern "C" {
bool double_should_fail(const char *call);
void double_misuse(const char *call, const char *what);
void double_count(Resource resource, int change);
}

// What the double's hiprtc puts before the host library that stands for a code object.
struct CodeObject {
    char magic[8];
    char architecture[24];
    unsigned long size;
};
constexpr char CODE_MAGIC[8] = "double1";
