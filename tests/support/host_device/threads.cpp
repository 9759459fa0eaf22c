// Runs the threads of a launch as fibers, and checks every access that the kernel makes.
//
// Each warp runs as far as it can before the next one starts: warps that advanced in step would
// hide a missing barrier.

#include <stdint.h>
#include <string.h>
#ifndef __x86_64__
#include <ucontext.h>
#endif

struct HostDimension { unsigned x; };
HostDimension threadIdx, blockIdx, blockDim, gridDim;

// The linker defines these four. The variable makes sure that the section exists.
extern "C" char __start_host_shared[], __stop_host_shared[], __ehdr_start[], _end[];
__attribute__((section("host_shared"), used)) static char placeholder;

struct Range { uintptr_t start, stop, bytes_moved; };

struct Launch {
    void (*entry)(const void *);
    const void *arguments;
    Range *ranges;  // the device memory that the arguments point into
    char *stacks;
    int64_t range_count, stack_size, blocks, threads, reverse;
};

namespace {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };

Launch launch;
const char *fault;
State states[1024];
unsigned shuffled[1024];

#ifdef __x86_64__
// `swapcontext` makes a system call, and is thirty times slower than this.
typedef void *Context;

__attribute__((naked, noipa)) void switch_to(Context *, Context *) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

void prepare(Context *context, char *stack, void (*start)()) {
    void **top = (void **)((uintptr_t)(stack + launch.stack_size) & ~(uintptr_t)15);
    top[-2] = (void *)start;
    *context = top - 8;
}
#else
typedef ucontext_t Context;

void switch_to(Context *from, Context *to) { swapcontext(from, to); }

void prepare(Context *context, char *stack, void (*start)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = launch.stack_size;
    makecontext(context, start, 0);
}
#endif

Context scheduler, contexts[1024];

void pause(State state) {
    states[threadIdx.x] = state;
    switch_to(&contexts[threadIdx.x], &scheduler);
}

void fail(const char *message) {
    fault = message;
    pause(FINISHED);
}

void thread_main() {
    launch.entry(launch.arguments);
    pause(FINISHED);
}

unsigned in_order(unsigned place, unsigned count) {
    return launch.reverse ? count - 1 - place : place;
}

unsigned count_in(State state, unsigned first, unsigned count) {
    unsigned found = 0;
    for (unsigned thread = first; thread < first + count; ++thread) found += states[thread] == state;
    return found;
}

void run_warp(unsigned first, unsigned lanes) {
    while (true) {
        for (unsigned lane = 0; lane < lanes && !fault; ++lane) {
            threadIdx.x = first + in_order(lane, lanes);
            switch_to(&scheduler, &contexts[threadIdx.x]);
        }
        const unsigned waiting = count_in(AT_WARP_BARRIER, first, lanes);
        if (fault || !waiting) return;
        if (waiting != 32) {
            fault = "only some lanes reached a warp barrier or shuffle";
            return;
        }
    }
}

void run_block() {
    const unsigned threads = blockDim.x, warps = (threads + 31) / 32;
    memset(__start_host_shared, 0xff, __stop_host_shared - __start_host_shared);
    for (unsigned thread = 0; thread < threads; ++thread)
        prepare(&contexts[thread], launch.stacks + thread * launch.stack_size, thread_main);
    while (true) {
        for (unsigned warp = 0; warp < warps && !fault; ++warp) {
            const unsigned first = 32 * in_order(warp, warps);
            run_warp(first, threads - first < 32 ? threads - first : 32);
        }
        const unsigned waiting = count_in(AT_BLOCK_BARRIER, 0, threads);
        if (fault || !waiting) return;
        if (waiting != threads) {
            fault = "only some threads reached a block barrier";
            return;
        }
    }
}

void check_access(uintptr_t address, uintptr_t size) {
    const uintptr_t stack = (uintptr_t)launch.stacks + threadIdx.x * launch.stack_size;
    if (address - stack < (uintptr_t)launch.stack_size) return;
    if (address >= (uintptr_t)__ehdr_start && address < (uintptr_t)_end) return;
    for (Range *range = launch.ranges; range < launch.ranges + launch.range_count; ++range)
        if (address >= range->start && address <= range->stop && size <= range->stop - address) {
            range->bytes_moved += size;
            return;
        }
    fail("an access lies outside the memory that the kernel was given");
}

}  // namespace

void __syncthreads() { pause(AT_BLOCK_BARRIER); }
void __syncwarp() { pause(AT_WARP_BARRIER); }

unsigned __shfl_sync(unsigned, unsigned value, int lane) {
    shuffled[threadIdx.x] = value;
    pause(AT_WARP_BARRIER);
    value = shuffled[threadIdx.x / 32 * 32 + lane % 32];
    pause(AT_WARP_BARRIER);
    return value;
}

extern "C" {

// Gives null, or what went wrong.
const char *host_launch(const Launch *given) {
    launch = *given;
    fault = nullptr;
    gridDim.x = launch.blocks;
    blockDim.x = launch.threads;
    for (unsigned block = 0; block < gridDim.x && !fault; ++block) {
        blockIdx.x = in_order(block, gridDim.x);
        run_block();
    }
    return fault;
}

// What the compiler's sanitizers call. Their own libraries would end the process.
#define CHECK(size)                                                                             \
    void __asan_load##size##_noabort(uintptr_t address) { check_access(address, size); }       \
    void __asan_store##size##_noabort(uintptr_t address) { check_access(address, size); }
CHECK(1) CHECK(2) CHECK(4) CHECK(8) CHECK(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char *) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1(void *, void *) { fail("an access is misaligned"); }
void __ubsan_handle_out_of_bounds(void *, void *) { fail("a subscript lies outside its array"); }

}
