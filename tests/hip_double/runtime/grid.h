// Runs a grid on the host. Each work-item is a fiber, which gives way at a barrier or a shuffle.
// Blocks, waves and lanes run last to first, each as far as it can, so that code which counts on an order goes wrong.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "../kernel.h"

// Saves the x86-64 callee-saved registers on this stack and resumes another. swapcontext would make system calls.
extern "C" __attribute__((visibility("hidden"))) void double_switch(void **save, void *resume);
asm(R"(
    .pushsection .text
    .globl double_switch
    .hidden double_switch
double_switch:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    ret
    .popsection
)");

namespace grid {

constexpr unsigned MAX_THREADS = 1024;
constexpr size_t STACK = (256 << 10) + 64;  // Not a power of two, or all stacks would share cache sets.

enum State { READY, AT_BARRIER, AT_SHUFFLE, EXITED };
struct Fiber {
    void *stack;
    State state;
    DoubleIndex index;
    int source, offered, received;
};

// The runtime's lock lets one grid run at a time.
static Fiber fibers[MAX_THREADS], *running;
static void *scheduler, **arguments;
static const DoubleKernel *kernel;

static void yield(State state) {
    running->state = state;
    double_switch(&running->stack, scheduler);
}

static void start() {
    kernel->run(arguments);
    yield(EXITED);
}

static int permute(int address, int value) {
    running->source = address >> 2 & (kernel->current->wave_size - 1);
    running->offered = value;
    yield(AT_SHUFFLE);
    return running->received;
}

// Runs a wave until each lane is at a barrier or has exited. Returns whether any is at a barrier.
static bool run_wave(Fiber *wave, int lanes) {
    for (;;) {
        bool shuffles = false, waits = false;
        for (int lane = lanes; lane--;) {
            running = wave + lane;
            if (running->state == READY) {
                kernel->current->thread = running->index;
                double_switch(&scheduler, running->stack);
            }
            shuffles |= running->state == AT_SHUFFLE;
            waits |= running->state == AT_BARRIER;
        }
        if (!shuffles) return waits;
        for (Fiber *f = wave; f < wave + lanes; f++)  // A lane that takes no part gives 0.
            f->received = f->source < lanes && wave[f->source].state == AT_SHUFFLE ? wave[f->source].offered : 0;
        for (Fiber *f = wave; f < wave + lanes; f++)
            if (f->state == AT_SHUFFLE) f->state = READY;
    }
}

static void run_block(DoubleIndex size, int wave_size) {
    static char *stacks = (char *)mmap(
        nullptr, STACK * MAX_THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    memset(kernel->shared_begin, 0xCD, kernel->shared_end - kernel->shared_begin);
    int count = size.x * size.y * size.z;
    for (unsigned i = 0; i < unsigned(count); i++) {
        void **top = (void **)(stacks + STACK * (i + 1));
        top[-2] = (void *)start;  // Where double_switch returns to, above the six registers.
        fibers[i] = {top - 8, READY, {i % size.x, i / size.x % size.y, i / size.x / size.y}};
    }
    for (bool waits = true; waits;) {
        waits = false;
        for (int first = (count - 1) / wave_size * wave_size; first >= 0; first -= wave_size)
            waits |= run_wave(fibers + first, std::min(wave_size, count - first));
        for (int i = 0; i < count; i++)  // As on hardware, a barrier does not wait for those that have exited.
            if (fibers[i].state == AT_BARRIER) fibers[i].state = READY;
    }
}

static void run(const DoubleKernel *what, void **with, DoubleIndex blocks, DoubleIndex size, int wave_size) {
    kernel = what;
    arguments = with;
    *kernel->current = {{}, {}, size, blocks, wave_size, [] { yield(AT_BARRIER); }, permute};
    for (unsigned z = blocks.z; z--;)
        for (unsigned y = blocks.y; y--;)
            for (unsigned x = blocks.x; x--;) {
                kernel->current->block = {x, y, z};
                run_block(size, wave_size);
            }
}

}  // namespace grid
