/* The process's one thread pool, and the scratch memory of each calling thread. */
#include "runtime.h"
#include "system.h"

#include <stdatomic.h>
#include <string.h>

enum {
    LINE = 128,                /* keeps threads off each other's cache lines */
    SPIN_NANOSECONDS = 100000, /* enough to catch the next call of a Python loop */
    CHUNKS_PER_THREAD = 16,    /* at most */
    AWAKE_DISCOUNT = 8,        /* a worker that is spinning is worth so much less work than one to be woken */
    MAX_CREDIT = 20000000,     /* nanoseconds; see `keep_account` */
    MAX_REST = 200000000,
    SCRATCH_KEPT = 256 << 20,
};

typedef struct {
    int64_t threads, min_cycles, local_bytes;
    char *locals;
    int64_t *times;
    int is_sharing; /* whether an earlier pass of this call has woken the workers */
    double sharable_cycles;
} call;

typedef struct {
    const call *call;
    tdsl_task *task;
    const int64_t *frame, *extents;
    char *shared;
    int rank, axis, threads;
    int64_t grain, pieces;
} job;

/* The caller offers seats, and takes back those still empty when the work runs out. So it never waits for a
   thread to wake, only for chunks that have been started. */
static struct {
    mutex lock;
    condition wake;
    atomic_int busy, sleepers;
    int workers;
    int64_t credit, resting_until;
    job job;
    _Alignas(LINE) atomic_int seats;
    _Alignas(LINE) atomic_int finished;
    _Atomic int64_t next_piece;
} pool = {.lock = NEW_MUTEX, .wake = NEW_CONDITION};

/* For the child of a fork, which has none of the parent's threads. */
void tdsl_reset_pool(void) {
    pool.lock = (mutex)NEW_MUTEX;
    pool.wake = (condition)NEW_CONDITION;
    pool.busy = 0, pool.sleepers = 0, pool.seats = 0, pool.workers = 0;
}

/* Other libraries may have a thread flush subnormals or round another way. Returns the earlier modes. */
#if defined __x86_64__
enum { IEEE_MODES = 0x1f80 };
static void relax(void) { __asm__ volatile("pause"); }
static uint64_t set_float_modes(uint64_t modes) {
    uint32_t old, wanted = (uint32_t)modes;
    __asm__ volatile("stmxcsr %0" : "=m"(old));
    old &= ~0x3fu; /* the exception flags */
    if (old != wanted) __asm__ volatile("ldmxcsr %0" : : "m"(wanted));
    return old;
}
#elif defined __aarch64__
enum { IEEE_MODES = 0 };
static void relax(void) { __asm__ volatile("yield"); }
static uint64_t set_float_modes(uint64_t modes) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr" : "=r"(old));
    if (old != modes) __asm__ volatile("msr fpcr, %0" : : "r"(modes));
    return old;
}
#else
enum { IEEE_MODES = 0 };
static void relax(void) {}
static uint64_t set_float_modes(uint64_t modes) { return modes; }
#endif

/* Chunks shrink as the work runs out: long ones keep row caches warm, short ones let all finish together.
   Returns how many pieces this thread did. */
static int64_t take_chunks(const job *job, int seat) {
    int64_t start[job->rank], stop[job->rank], done = 0;
    memset(start, 0, sizeof start);
    memcpy(stop, job->extents, sizeof stop);
    int64_t shortest = job->pieces / (job->threads * CHUNKS_PER_THREAD) + 1;
    for (int64_t first = pool.next_piece; first < job->pieces;) {
        int64_t share = (job->pieces - first) / (2 * job->threads);
        int64_t end = first + (share > shortest ? share : shortest);
        if (!atomic_compare_exchange_weak(&pool.next_piece, &first, end)) continue;
        start[job->axis] = first * job->grain;
        stop[job->axis] = end < job->pieces ? end * job->grain : job->extents[job->axis];
        job->task(job->frame, job->shared, job->call->locals + seat * job->call->local_bytes, start, stop);
        done += (end < job->pieces ? end : job->pieces) - first;
        first = pool.next_piece;
    }
    return done;
}

static int wait_for_seat(void) {
    for (int64_t deadline = now() + SPIN_NANOSECONDS;;) {
        int seat = pool.seats;
        if (seat > 0 && atomic_compare_exchange_strong(&pool.seats, &seat, seat - 1)) return seat;
        relax();
        if (now() < deadline) continue;
        lock(&pool.lock);
        pool.sleepers++;
        if (pool.seats == 0) await(&pool.wake, &pool.lock);
        pool.sleepers--;
        unlock(&pool.lock);
        deadline = now() + SPIN_NANOSECONDS;
    }
}

static void *work(void *unused) {
    set_float_modes(IEEE_MODES);
    for (;;) {
        take_chunks(&pool.job, wait_for_seat());
        pool.finished++;
    }
    return unused;
}

/* On a busy machine a worker loses its CPU in mid-chunk, and everyone waits. When sharing has lost more time than
   it has lately saved, the pool rests for long enough to make that loss a small part of the whole. */
static void keep_account(int64_t saved) {
    pool.credit = pool.credit + saved < MAX_CREDIT ? pool.credit + saved : MAX_CREDIT;
    if (pool.credit >= 0) return;
    pool.resting_until = now() + (-25 * pool.credit < MAX_REST ? -25 * pool.credit : MAX_REST);
    pool.credit = 0;
}

static void share_out(const job *job) {
    int offered = job->threads - 1;
    while (pool.workers < offered && start_thread(work)) pool.workers++;
    int64_t began = now();
    pool.job = *job;
    pool.next_piece = 0;
    pool.finished = 0;
    pool.seats = offered;
    int asleep = pool.sleepers, missing = offered - (pool.workers - asleep);
    if (asleep) {
        /* A worker that counts as asleep holds the lock until it really is. */
        lock(&pool.lock);
        unlock(&pool.lock);
        for (; missing > 0; missing--) wake_one(&pool.wake);
    }
    int64_t worked = -thread_time(), done = take_chunks(job, 0);
    worked += thread_time();
    int taken = offered - atomic_exchange(&pool.seats, 0);
    for (int64_t deadline = now() + SPIN_NANOSECONDS; pool.finished < taken;)
        now() < deadline ? relax() : yield_cpu();
    double alone = done ? (double)worked * (double)job->pieces / (double)done : 0;
    keep_account(done ? (int64_t)alone - (now() - began) : -SPIN_NANOSECONDS);
}

static int is_balanced(int64_t pieces, int threads) {
    return pieces >= 4 * threads || (pieces >= 2 * threads && pieces % threads == 0);
}

static void parallel(void *context, tdsl_task *task, const int64_t *frame, char *shared, int rank,
                     const int64_t *extents, const int64_t *grains, double cycles, int position) {
    (void)position;
    call *call = context;
    int threads = (int)call->threads;
    /* Short passes are worth sharing with workers that are awake, or once so many have gone by that more will follow. */
    if (cycles * AWAKE_DISCOUNT >= 2.0 * (double)call->min_cycles) call->sharable_cycles += cycles;
    int is_long = call->sharable_cycles - cycles > 2.0 * (double)call->min_cycles;
    int64_t least = call->min_cycles / (is_long || (call->is_sharing && !pool.sleepers) ? AWAKE_DISCOUNT : 1);
    if (cycles < (double)(threads * least)) threads = (int)(cycles / (double)least);
    job job = {call, task, frame, extents, shared, rank, 0, threads, 1, 1};
    /* The outermost axis with enough pieces to balance, or else the one with most. */
    for (int axis = 0; threads > 1 && axis < rank && !is_balanced(job.pieces, threads); axis++)
        if (grains[axis] && extents[axis] / grains[axis] > job.pieces)
            job.axis = axis, job.grain = grains[axis], job.pieces = extents[axis] / grains[axis];
    if (job.pieces < threads) job.threads = (int)job.pieces;
    /* If another caller has the pool, the CPUs are taken anyway. */
    if (job.threads > 1 && !atomic_exchange(&pool.busy, 1)) {
        int sharing = !call->min_cycles || now() >= pool.resting_until;
        if (sharing) share_out(&job);
        call->is_sharing = sharing;
        pool.busy = 0;
        if (sharing) return;
    }
    int64_t origin[rank + 1];
    memset(origin, 0, sizeof origin);
    task(frame, shared, call->locals, origin, extents);
}

static void timed(void *context, tdsl_task *task, const int64_t *frame, char *shared, int rank,
                  const int64_t *extents, const int64_t *grains, double cycles, int position) {
    int64_t began = now();
    parallel(context, task, frame, shared, rank, extents, grains, cycles, position);
    ((const call *)context)->times[position] += now() - began;
}

static thread_key scratch_key;

void tdsl_start_pool(void) {
    stay_loaded(&pool); /* the workers run this library's code until the process ends */
    create_key(&scratch_key);
}

/* The calling thread's block, grown if need be. Its first line holds its size. */
static int64_t *scratch_block(int64_t bytes) {
    int64_t *block = thread_block(scratch_key);
    if (block && *block >= bytes) return block;
    release(block);
    if ((block = allocate(LINE, (size_t)(LINE + bytes)))) *block = bytes;
    set_thread_block(scratch_key, block);
    return block;
}

static int64_t whole_lines(int64_t bytes) { return (bytes + LINE - 1) / LINE * LINE; }

int tdsl_launch(const tdsl_plan *plan, const int64_t *addresses) {
    int64_t frame[plan->words], scratch[2] = {0, 0};
    memcpy(frame, plan->data + plan->operands, sizeof frame);
    for (int64_t k = 0; k < plan->operands; k++) frame[plan->data[k]] = addresses[k];
    if (((tdsl_measurer *)(intptr_t)plan->measure)(frame, scratch)) return TDSL_WRONG_SHAPES;
    if ((uint64_t)(scratch[0] | scratch[1]) >> 48) return TDSL_NO_MEMORY;

    static _Alignas(LINE) int64_t no_scratch[LINE / 8];
    call call = {plan->threads, plan->min_cycles, whole_lines(scratch[1]), NULL, (int64_t *)(intptr_t)plan->times, 0, 0};
    int64_t bytes = whole_lines(scratch[0]) + call.threads * call.local_bytes;
    int64_t *block = bytes ? scratch_block(bytes) : no_scratch;
    if (!block) return TDSL_NO_MEMORY;
    char *shared = (char *)block + LINE;
    call.locals = shared + whole_lines(scratch[0]);

    uint64_t modes = set_float_modes(IEEE_MODES);
    ((tdsl_runner *)(intptr_t)plan->run)(frame, shared, call.times ? timed : parallel, &call);
    set_float_modes(modes);
    if (bytes > SCRATCH_KEPT) {
        release(block);
        set_thread_block(scratch_key, NULL);
    }
    return TDSL_DONE;
}
