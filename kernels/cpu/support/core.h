/* The functions that call.c, memory.c and pool.c share. support.h describes most of them. */
#pragma once
#include "support.h"

void *acquire(Integer size, double estimate, int item_bytes);
void release(void *data);
Integer capacity_of(void *data);
int reserve(Slot *slot, Integer size, double estimate, int item_bytes, int keep);

/* Runs Python's signal handlers if they are due, and returns whether one raised. On a worker of the
   pool it does nothing. */
int is_interrupted(void);

void start_pool(int threads);
int parallel(Task *task, void *arguments, Integer count, Integer granule, Integer work);
int parallel_parts(Task *task, void *arguments, int parts, Integer work);
int should_stop(void);
void stand_aside(void);
Integer nanoseconds(void);
