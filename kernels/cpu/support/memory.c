/* Blocks for arenas, scratch space and large outputs. Freed ones are kept for the next call, since
   fresh pages cost more than most kernels that fill them. No lock is taken, so `fork` is safe. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core.h"

enum { ALIGNMENT = 64, SMALLEST = 256, CLASSES = 128, KEPT_PER_CLASS = 16 };
enum { PAGE = 4096, STAGGER = 19 * ALIGNMENT, STAGGERED_BYTES = 16 * PAGE };
#define KEPT_BYTES ((Integer)256 << 20)
#define HUGE_PAGE ((Integer)2 << 20)
#define IMPOSSIBLE_BYTES 0x1p56

/* Stands ALIGNMENT bytes before the data. */
typedef struct {
    Integer bytes;
    int size_class;
    int padding; /* the bytes of its allocation that come before it */
} Header;

static _Atomic(Header *) kept[CLASSES][KEPT_PER_CLASS];
static _Atomic Integer kept_bytes;

static Header *header_of(void *data) { return (Header *)((char *)data - ALIGNMENT); }

Integer capacity_of(void *data) { return header_of(data)->bytes; }

/* Sizes are rounded up to one of four steps between powers of two. */
static Header rounded(Integer bytes) {
    if (bytes > KEPT_BYTES) return (Header){bytes, -1};
    if (bytes < SMALLEST) bytes = SMALLEST;
    int shift = 61 - __builtin_clzll(bytes - 1);
    Integer steps = ((bytes - 1) >> shift) + 1;
    return (Header){steps << shift, 4 * shift + (int)steps - 5};
}

static Header *take(_Atomic(Header *) *cell) {
    if (!atomic_load_explicit(cell, memory_order_relaxed)) return NULL;
    Header *block = atomic_exchange(cell, NULL);
    if (block) kept_bytes -= block->bytes;
    return block;
}

static void free_block(Header *block) {
    if (block) free((char *)block - block->padding);
}

EXPORT void free_kept_blocks(void) {
    for (int size_class = 0; size_class < CLASSES; size_class++)
        for (int i = 0; i < KEPT_PER_CLASS; i++) free_block(take(&kept[size_class][i]));
}

/* Large blocks start at staggered offsets within a page. That avoids 4K aliasing, in which a load
   waits for an earlier store to the same offset in another page. */
static Header *fresh_block(Header wanted) {
    static atomic_uint staggered;
    if (wanted.bytes >= STAGGERED_BYTES) wanted.padding = staggered++ * STAGGER % PAGE;
    Integer bytes = wanted.padding + ALIGNMENT + wanted.bytes;
    void *start;
    int huge = wanted.bytes >= 2 * HUGE_PAGE;
    Integer alignment = huge ? HUGE_PAGE : wanted.bytes >= STAGGERED_BYTES ? PAGE : ALIGNMENT;
    if (posix_memalign(&start, alignment, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(start, bytes, MADV_HUGEPAGE);
#endif
    Header *block = (Header *)((char *)start + wanted.padding);
    *block = wanted;
    return block;
}

void *acquire(Integer size, double estimate, int item_bytes) {
    if (estimate * item_bytes > IMPOSSIBLE_BYTES) return NULL;
    Header wanted = rounded(size > 0 ? size * item_bytes : 0), *block = NULL;
    for (int i = 0; wanted.size_class >= 0 && i < KEPT_PER_CLASS && !block; i++)
        block = take(&kept[wanted.size_class][i]);
    if (!block) block = fresh_block(wanted);
    if (!block) {
        free_kept_blocks();
        block = fresh_block(wanted);
    }
    return block ? (char *)block + ALIGNMENT : NULL;
}

void release(void *data) {
    if (!data) return;
    Header *block = header_of(data);
    Integer bytes = block->bytes;
    if (block->size_class >= 0) {
        /* Starting afresh stops sizes that nobody asks for any more from filling the allowance. */
        if (kept_bytes + bytes > KEPT_BYTES) free_kept_blocks();
        _Atomic(Header *) *cells = kept[block->size_class];
        for (int i = 0; i < KEPT_PER_CLASS; i++) {
            Header *empty = NULL;
            if (atomic_load_explicit(&cells[i], memory_order_relaxed)) continue;
            if (atomic_compare_exchange_strong(&cells[i], &empty, block)) {
                kept_bytes += bytes;
                return;
            }
        }
    }
    free_block(block);
}

int reserve(Slot *slot, Integer size, double estimate, int item_bytes, int keep) {
    if (estimate * item_bytes > IMPOSSIBLE_BYTES) return 1;
    if (slot->data && size * item_bytes <= slot->bytes) return 0;
    if (!keep) {
        release(slot->data);
        *slot = (Slot){NULL, 0};
    }
    void *data = NULL;
    if (size * item_bytes < 2 * slot->bytes) data = acquire(2 * slot->bytes, 0, 1);
    if (!data) data = acquire(size, estimate, item_bytes);
    if (!data) return 1;
    if (slot->data) memcpy(data, slot->data, slot->bytes);
    release(slot->data);
    *slot = (Slot){data, capacity_of(data)};
    return 0;
}
