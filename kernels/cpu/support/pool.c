/* The thread pool. Each thread has a queue of consecutive parts, the same share of every job, so
   that data stays in one core's cache from kernel to kernel. A thread that runs out takes parts
   from the others, so the caller never waits for a worker that is asleep or has no processor. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "core.h"
#include "parts.h"

enum { WORK_WORTH_WAKING = 1 << 22, WORK_WORTH_INTERRUPTING = 1 << 30 };
enum { MAXIMUM_THREADS = MAXIMUM_PARTS, STACK_BYTES = 4 << 20, CACHE_LINE = 128 };
/* In nanoseconds. */
enum { SPIN = 200000, STALL = 1000000, LONGEST_REST = 100000000, FOREIGN_SPIN = 30000000 };

typedef struct {
    Task *task;
    void *arguments;
    Integer count, granule;
    int parts, threads, is_long;
} Job;

typedef struct {
    /* The first part left in the low half, one past the last in the high half. Whoever takes a
       part may read the job, which cannot end before that part does. */
    _Alignas(CACHE_LINE) atomic_uint range;
    atomic_int asleep;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} Queue;

static atomic_int wanted_threads = 1; /* lowered if the system refuses a thread */
static struct {
    _Alignas(CACHE_LINE) Job job;
    _Alignas(CACHE_LINE) atomic_int unfinished;
    atomic_int failed, may_be_endless;
    _Alignas(CACHE_LINE) atomic_int busy; /* a second caller runs its job alone */
    int workers;
    Integer last_job;
    _Atomic Integer serial_until;
    Queue queues[MAXIMUM_THREADS];
} pool;

Integer nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (Integer)1000000000 + now.tv_nsec;
}

static void relax(void) {
#if defined __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("isb");
#endif
}

static int run_part(const Job *job, int part) {
    /* The caller looks for signals between parts, so that Ctrl-C stops even a single kernel. */
    if (job->is_long && is_interrupted()) return 1;
    Integer begin = part_start(job->count, job->granule, job->parts, part);
    Integer end = part_start(job->count, job->granule, job->parts, part + 1);
    return job->task(job->arguments, part, begin, end);
}

static int is_empty(unsigned range) { return (range & 0xffff) == range >> 16; }

/* The owner takes from the front and others from the back. Gives -1 if nothing is left. */
static int take_part(Queue *queue, int own) {
    unsigned range = queue->range;
    while (!is_empty(range))
        if (atomic_compare_exchange_weak(&queue->range, &range, own ? range + 1 : range - 0x10000))
            return own ? range & 0xffff : (range >> 16) - 1;
    return -1;
}

static _Thread_local int is_in_shared_job;

int should_stop(void) {
    if (is_in_shared_job) pool.may_be_endless = 1;
    return (is_in_shared_job && pool.failed) || is_interrupted();
}

/* Runs the thread's own parts, and then steals from the other queues. A worker that found none of
   its own may not read the job, which could have been replaced. */
static void take_parts(int thread) {
    int done = 0;
    is_in_shared_job = 1;
    for (int step = 0, threads = 1; step < threads; step++) {
        Queue *queue = &pool.queues[step ? (thread + step) % threads : thread];
        for (int part; (part = take_part(queue, !step)) >= 0; done++)
            if (!pool.failed && run_part(&pool.job, part)) pool.failed = 1;
        if (done || !thread) threads = pool.job.threads;
    }
    is_in_shared_job = 0;
    if (done) pool.unfinished -= done;
}

static void wait_for_parts(Queue *queue) {
    for (Integer start = nanoseconds(); nanoseconds() - start < SPIN; sched_yield())
        for (int i = 0; i < 512; i++, relax())
            if (!is_empty(queue->range)) return;
    pthread_mutex_lock(&queue->mutex);
    queue->asleep = 1;
    while (queue->asleep && is_empty(queue->range)) pthread_cond_wait(&queue->wake, &queue->mutex);
    queue->asleep = 0;
    pthread_mutex_unlock(&queue->mutex);
}

static void wake(Queue *queue) {
    pthread_mutex_lock(&queue->mutex);
    queue->asleep = 0;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->wake);
}

static void *serve(void *own_queue) {
    for (Queue *queue = own_queue;;) {
        wait_for_parts(queue);
        take_parts((int)(queue - pool.queues));
    }
    return NULL;
}

static void start_workers(int count) {
    sigset_t all, previous; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (pthread_t thread; pool.workers < count; pool.workers++) {
        Queue *queue = &pool.queues[pool.workers + 1];
        pthread_mutex_init(&queue->mutex, NULL);
        pthread_cond_init(&queue->wake, NULL);
        if (pthread_create(&thread, &attributes, serve, queue)) {
            wanted_threads = pool.workers + 1;
            break;
        }
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* A worker may lose its processor in the middle of a part. If that costs more than sharing has
   saved since the last time, the machine is overloaded, and the caller works alone for a while. */
static void wait_for_workers(Integer start) {
    for (int i = 0; i < 256 && pool.unfinished; i++) relax();
    if (!pool.unfinished) return;
    Integer idle_since = nanoseconds();
    while (pool.unfinished) {
        sched_yield();
        if (pool.may_be_endless && !pool.failed && is_interrupted()) pool.failed = 1;
        for (int i = 0; i < 64 && pool.unfinished; i++) relax();
    }
    Integer now = nanoseconds(), waited = now - idle_since;
    if (pool.may_be_endless || waited <= STALL || waited <= 2 * (idle_since - start)) return;
    Integer rest = 8 * waited < LONGEST_REST ? 8 * waited : LONGEST_REST;
    pool.serial_until = now + (2 * waited > idle_since - pool.serial_until ? rest : 0);
}

static int run_shared(Job job, Integer work, Integer start) {
    job.threads = job.parts < wanted_threads ? job.parts : wanted_threads;
    if (pool.workers < job.threads - 1) start_workers(job.threads - 1);
    if (job.threads > pool.workers + 1) job.threads = pool.workers + 1;
    /* Waking a thread takes longer than a small job, and pays only if more of them follow. */
    int worth_waking = work >= WORK_WORTH_WAKING || start - pool.last_job < SPIN;
    pool.job = job;
    atomic_store_explicit(&pool.failed, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.may_be_endless, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.unfinished, job.parts, memory_order_relaxed);
    for (int thread = job.threads - 1; thread >= 0; thread--) {
        Queue *queue = &pool.queues[thread];
        unsigned first = job.parts * thread / job.threads;
        unsigned last = job.parts * (thread + 1) / job.threads;
        queue->range = first | last << 16;
        if (worth_waking && queue->asleep) wake(queue);
    }
    take_parts(0);
    wait_for_workers(start);
    pool.last_job = nanoseconds();
    return pool.failed;
}

static int run_job(Job job, Integer work) {
    if (job.parts == 1) return !job.task(job.arguments, 0, 0, job.count);
    job.is_long = work >= WORK_WORTH_INTERRUPTING;
    int failed = 0, is_worth_sharing = wanted_threads > 1 && work >= WORK_WORTH_SHARING;
    Integer now = nanoseconds();
    if (is_worth_sharing && now >= pool.serial_until && !atomic_exchange(&pool.busy, 1)) {
        failed = run_shared(job, work, now);
        atomic_store_explicit(&pool.busy, 0, memory_order_release);
    } else {
        for (int part = 0; part < job.parts && !failed; part++) failed = run_part(&job, part);
    }
    return failed ? 0 : job.parts;
}

int parallel(Task *task, void *arguments, Integer count, Integer granule, Integer work) {
    return run_job((Job){task, arguments, count, granule, parts_for(count, granule, work)}, work);
}

int parallel_parts(Task *task, void *arguments, int parts, Integer work) {
    return run_job((Job){task, arguments, parts, 1, parts}, work);
}

void stand_aside(void) { pool.serial_until = nanoseconds() + FOREIGN_SPIN; }

/* A forked child has no workers. Its first shared job starts new ones. */
static void forget_workers(void) { memset(&pool, 0, sizeof pool); }

void start_pool(int threads) {
    wanted_threads = threads < MAXIMUM_THREADS ? threads : MAXIMUM_THREADS;
    pthread_atfork(NULL, NULL, forget_workers);
}
