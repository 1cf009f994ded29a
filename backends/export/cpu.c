/* A call on the CPU: its scratch memory, and the caller's threads. */

/* A call that moves more than this writes its results past the cache. Define it as your last-level cache's size. */
#ifndef TDSL_CACHE_BYTES
#define TDSL_CACHE_BYTES (32 << 20)
#endif

enum { TDSL_MAX_RANK = 32, TDSL_MAX_THREADS = 1024, TDSL_CYCLES_PER_THREAD = 100000 };
enum { TDSL_IN_PLACE = 1, TDSL_STREAM = 2 }; /* the frame's flags */

struct tdsl_code {
    void (*run)(const int64_t *frame, char *shared, tdsl_parallel *parallel, void *pool);
};

typedef struct {
    const tdsl_threads *threads;
    char *local;
    int64_t local_bytes;
    tdsl_task *task;
    const int64_t *frame, *extents;
    char *shared;
    int64_t grain, grains;
    int rank, axis, parts;
} tdsl_job;

static void tdsl_run_part(void *argument, int part) {
    const tdsl_job *job = argument;
    int64_t start[TDSL_MAX_RANK] = {0}, stop[TDSL_MAX_RANK] = {0};
    for (int k = 0; k < job->rank; k++) stop[k] = job->extents[k];
    if (job->parts > 1) {
        start[job->axis] = job->grains * part / job->parts * job->grain;
        if (part + 1 < job->parts) stop[job->axis] = job->grains * (part + 1) / job->parts * job->grain;
    }
    job->task(job->frame, job->shared, job->local + part * job->local_bytes, start, stop);
}

static void tdsl_divide(void *pool, tdsl_task *task, const int64_t *frame, char *shared, int rank,
                        const int64_t *extents, const int64_t *grains, double cycles, int position) {
    (void)position;
    tdsl_job job = *(const tdsl_job *)pool;
    job.task = task, job.frame = frame, job.shared = shared, job.rank = rank, job.extents = extents;
    job.parts = job.threads ? job.threads->count : 1;
    if (job.parts > 1 + cycles / TDSL_CYCLES_PER_THREAD) job.parts = 1 + (int)(cycles / TDSL_CYCLES_PER_THREAD);
    for (int k = 0; k < rank; k++) {
        if (extents[k] <= 0) return;
        /* The outermost axis that is long enough to share out evenly, or else the longest. */
        if (grains[k] && job.grains < 4 * job.parts && extents[k] / grains[k] > job.grains)
            job.axis = k, job.grain = grains[k], job.grains = extents[k] / grains[k];
    }
    if (job.parts > job.grains) job.parts = (int)job.grains;
    if (job.parts > 1) job.threads->run(job.threads->context, tdsl_run_part, &job, job.parts);
    else tdsl_run_part(&job, 0);
}

static int tdsl_query(tdsl_call *call, int64_t *const *shapes, int threads, size_t *scratch_bytes) {
    if (threads < 1 || threads > TDSL_MAX_THREADS) return TDSL_BAD_ARGUMENT;
    const int status = tdsl_measure_all(call);
    if (status) return status;
    int64_t bytes = call->shared_bytes + threads * call->thread_bytes;
    if (bytes) bytes += 63; /* to align it */
    if ((int64_t)(size_t)bytes != bytes) return TDSL_BAD_SHAPE;
    if (shapes) tdsl_report_shapes(call, shapes);
    if (scratch_bytes) *scratch_bytes = (size_t)bytes;
    return TDSL_OK;
}

static int tdsl_outgrows_cache(const tdsl_call *call) {
    int64_t total = 0;
    for (int k = 0; k < call->f->tensors; k++) {
        const int rank = call->tensors[k].rank;
        const int64_t *shape = tdsl_entry(call, k) + 1, *strides = shape + rank;
        int64_t bytes = call->tensors[k].element_bytes;
        for (int axis = 0; axis < rank; axis++) bytes *= strides[axis] ? shape[axis] : 1;
        total += bytes;
    }
    return total > TDSL_CACHE_BYTES;
}

static int tdsl_run(tdsl_call *call, void *scratch, size_t scratch_bytes, const tdsl_threads *threads) {
    size_t needed = 0;
    if (threads && !threads->run) return TDSL_BAD_ARGUMENT;
    int status = tdsl_query(call, NULL, threads ? threads->count : 1, &needed);
    for (int k = 0; k < call->f->tensors && !status; k++)
        status = tdsl_locate(call, k, NULL, (uintptr_t)call->tensors[k].data);
    if (status) return status;
    if (needed && (!scratch || scratch_bytes < needed)) return TDSL_BAD_SCRATCH;
    const tdsl_place scratch_place = {.low = (uintptr_t)scratch, .high = (uintptr_t)scratch + needed};
    if (tdsl_check_overlaps(call, &scratch_place)) return TDSL_OVERLAP;

    const tdsl_variant *variant = call->f->variants;
    while (!tdsl_serves(variant, call)) variant++;
    /* In place, the lines to be written have just been read, so there is nothing to save by streaming. */
    call->frame[0] = call->overlaps ? TDSL_IN_PLACE : tdsl_outgrows_cache(call) ? TDSL_STREAM : 0;
    static char no_scratch[1];
    char *shared = needed ? (char *)scratch + (-(uintptr_t)scratch & 63) : no_scratch;
    tdsl_job job = {.threads = threads, .local = shared + call->shared_bytes, .local_bytes = call->thread_bytes};
    variant->code->run(call->frame, shared, tdsl_divide, &job);
    return TDSL_OK;
}
