/* The threads. OpenMP counts, starts and places them, in one parallel region that lasts as long as the device.
 *
 * A step has some thousand jobs of under a millisecond. A region for each would wait for every thread to arrive, and
 * where anything else wants a core (the loader, another rank, a build) that wait is a whole time slice, every time.
 * Here the caller waits only for parts that have been started, and does the others itself. */
#include <limits.h>
#include <linux/futex.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

/* Arithmetic on denormals can be a hundred times slower, and softmaxes and Adam's moments are full of them. */
#ifdef __x86_64__
#include <xmmintrin.h>

enum { FLUSH_TO_ZERO = 0x8040 }; /* results and operands */
static unsigned float_mode(void) { return _mm_getcsr(); }
static void float_mode_set(unsigned mode) { _mm_setcsr(mode); }
static void relax(void) { _mm_pause(); }
#else
enum { FLUSH_TO_ZERO = 0 };
static unsigned float_mode(void) { return 0; }
static void float_mode_set(unsigned mode) { (void)mode; }
static void relax(void) {}
#endif

/* A number that threads can wait on: spinning for a fraction of a millisecond, and then asleep. */
typedef struct {
    _Alignas(64) atomic_int value;
    atomic_int sleepers;
} Counter;

enum { SPINS = 10000 };

static void counter_add(Counter *c, int amount) {
    c->value += amount;
    if (c->sleepers) syscall(SYS_futex, &c->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Returns the new value. */
static int counter_await_change(Counter *c, int old) {
    for (int spin = 0; spin < SPINS && c->value == old; spin++) relax();
    int now;
    while ((now = c->value) == old) {
        c->sleepers++;
        syscall(SYS_futex, &c->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
        c->sleepers--;
    }
    return now;
}

typedef struct {
    int64_t count;
    int parts;
    Work *work;
    const void *job;
    atomic_int next; /* of the parts past each thread's own */
} Order;

typedef struct {
    _Alignas(64) atomic_bool part_taken; /* the part of this thread's number */
    _Alignas(64) Workspace workspace;
} PoolThread;

struct ThreadPool {
    Counter posted;         /* goes up with each order, and at the end */
    Counter busy;           /* threads that may be looking at the order */
    _Atomic(Order *) order; /* on the caller's stack; NULL once no part is left to start */
    atomic_bool ending;
    int threads;
    pthread_t host; /* holds the parallel region open, while the caller works in its place as thread 0 */
    PoolThread members[];
};

static void run_part(ThreadPool *pool, const Order *o, int i, int thread) {
    Part part = {i, o->count * i / o->parts, o->count * (i + 1) / o->parts, thread, &pool->members[thread].workspace};
    o->work(o->job, part);
}

static void run_part_if_free(ThreadPool *pool, const Order *order, int i, int thread) {
    if (!atomic_exchange(&pool->members[i].part_taken, true)) run_part(pool, order, i, thread);
}

/* A thread starts with the part of its own number, whose rows the last kernel left in its cache. */
static void run_share(ThreadPool *pool, Order *order, int thread) {
    run_part_if_free(pool, order, thread, thread);
    for (int i; (i = order->next++) < order->parts;) run_part(pool, order, i, thread);
}

static void serve(ThreadPool *pool, int thread) {
    float_mode_set(float_mode() | FLUSH_TO_ZERO);
    for (int seen = 0; !pool->ending;) {
        seen = counter_await_change(&pool->posted, seen);
        pool->busy.value++;
        Order *order = pool->order;
        if (order && thread < order->parts) run_share(pool, order, thread);
        counter_add(&pool->busy, -1);
    }
}

void parallel(const Cpu *cpu, int64_t count, int parts, Work *work, const void *job) {
    ThreadPool *pool = cpu->pool;
    Order order = {count, parts, work, job, pool->threads};
    unsigned mode = float_mode();
    int library_threads = omp_get_max_threads();
    float_mode_set(mode | FLUSH_TO_ZERO);
    omp_set_num_threads(1); /* or oneDNN would start a team of its own from this thread */
    if (parts == 1) {
        run_part(pool, &order, 0, 0);
    } else if (parts > 1) {
        int own_parts = MIN(parts, pool->threads);
        for (int i = 0; i < own_parts; i++)
            atomic_store_explicit(&pool->members[i].part_taken, false, memory_order_relaxed);
        pool->order = &order;
        counter_add(&pool->posted, 1);
        run_share(pool, &order, 0);
        for (int i = 1; i < own_parts; i++) run_part_if_free(pool, &order, i, 0);
        pool->order = NULL;
        for (int busy = pool->busy.value; busy;) busy = counter_await_change(&pool->busy, busy);
    }
    omp_set_num_threads(library_threads);
    float_mode_set(mode);
}

static void *host(void *context) {
    ThreadPool *pool = context;
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL); /* they are the application's to take */
#pragma omp parallel num_threads(pool->threads)
    if (omp_get_thread_num() > 0) serve(pool, omp_get_thread_num());
    return NULL;
}

size_t thread_pool_bytes(int threads) { return sizeof(ThreadPool) + threads * sizeof(PoolThread); }

bool thread_pool_start(ThreadPool *pool, int threads, bool has_amx) {
    memset(pool, 0, thread_pool_bytes(threads));
    pool->threads = threads;
    for (int i = 0; i < threads; i++) pool->members[i].workspace.has_amx = has_amx;
    return pthread_create(&pool->host, NULL, host, pool) == 0;
}

void thread_pool_stop(ThreadPool *pool) {
    pool->ending = true;
    counter_add(&pool->posted, 1);
    pthread_join(pool->host, NULL);
}
