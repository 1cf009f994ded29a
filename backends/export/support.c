/* What stands between a caller and the kernels: checks, scratch memory and threads. */

#include <stdlib.h>

enum { TDSL_MAX_RANK = 32, TDSL_MAX_THREADS = 1024, TDSL_CYCLES_PER_THREAD = 100000 };
#define TDSL_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    const void *data;
    const int64_t *shape, *strides;
    int rank, row_rank; /* the last row_rank axes make a row */
    int element_bytes;
} tdsl_tensor;

typedef struct {
    int (*measure)(int64_t *frame, int64_t *scratch);
    void (*run)(const int64_t *frame, char *shared, tdsl_parallel *parallel, void *pool);
} tdsl_kernel;

/* A result that may be the very same memory as a parameter, and the kernel for that if it has its own. */
typedef struct {
    int result, parameter, kernel;
} tdsl_alias;

/* The first kernel is for dense tensors, and the second for any distance between rows. */
typedef struct {
    int parameters, tensors, kernel_count, alias_count;
    const tdsl_kernel *kernels;
    const tdsl_alias *aliases;
} tdsl_function;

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
                        const int64_t *extents, const int64_t *grains, double cycles) {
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

/* A frame is one word of flags, then each tensor's address, shape and strides. */
static int64_t *tdsl_entry(int64_t *frame, const tdsl_tensor *tensors, int position) {
    for (int k = 0; k < position; k++) frame += 1 + 2 * tensors[k].rank;
    return frame + 1;
}

static int tdsl_is_shape(const int64_t *shape, int rank) {
    int64_t elements = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || shape[axis] > TDSL_MAX_ELEMENTS / elements) return 0;
        if (shape[axis]) elements *= shape[axis];
    }
    return 1;
}

/* Puts all shapes in the frame. The scratch bytes are the shared ones, each thread's, and the total. */
static int tdsl_measure_all(const tdsl_function *f, const tdsl_tensor *tensors, int threads, int64_t *frame,
                            int64_t bytes[3]) {
    if (threads < 1 || threads > TDSL_MAX_THREADS) return TDSL_BAD_ARGUMENT;
    for (int k = 0; k < f->parameters; k++) {
        if (tensors[k].rank && !tensors[k].shape) return TDSL_BAD_ARGUMENT;
        if (!tdsl_is_shape(tensors[k].shape, tensors[k].rank)) return TDSL_BAD_SHAPE;
        for (int axis = 0; axis < tensors[k].rank; axis++) tdsl_entry(frame, tensors, k)[1 + axis] = tensors[k].shape[axis];
    }
    bytes[0] = bytes[1] = 0;
    for (int k = 0; k < f->kernel_count; k++) {
        int64_t needed[2] = {0, 0};
        if (f->kernels[k].measure(frame, needed)) return TDSL_BAD_SHAPE;
        for (int i = 0; i < 2; i++)
            if (needed[i] > bytes[i]) bytes[i] = (needed[i] + 63) / 64 * 64;
    }
    for (int k = f->parameters; k < f->tensors; k++)
        if (!tdsl_is_shape(tdsl_entry(frame, tensors, k) + 1, tensors[k].rank)) return TDSL_BAD_SHAPE;
    bytes[2] = bytes[0] || bytes[1] ? 63 + bytes[0] + threads * bytes[1] : 0;
    return (int64_t)(size_t)bytes[2] == bytes[2] ? TDSL_OK : TDSL_BAD_SHAPE;
}

static int tdsl_query(const tdsl_function *f, const tdsl_tensor *tensors, int64_t *frame, int64_t *const *shapes,
                      int threads, size_t *scratch_bytes) {
    int64_t bytes[3];
    int status = tdsl_measure_all(f, tensors, threads, frame, bytes);
    if (status) return status;
    for (int k = f->parameters; k < f->tensors; k++)
        for (int axis = 0; shapes[k - f->parameters] && axis < tensors[k].rank; axis++)
            shapes[k - f->parameters][axis] = tdsl_entry(frame, tensors, k)[1 + axis];
    if (scratch_bytes) *scratch_bytes = (size_t)bytes[2];
    return TDSL_OK;
}

/* Whether no two elements share a place: each stride must pass all that the smaller ones reach. */
static int tdsl_is_spread(const int64_t *shape, const int64_t *strides, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < rank; other++)
            if (other != axis && llabs(strides[other]) <= llabs(strides[axis]))
                reach += llabs(strides[other]) * (shape[other] - 1);
        if (shape[axis] > 1 && llabs(strides[axis]) <= reach) return 0;
    }
    return 1;
}

/* Checks one tensor and completes its entry. `range` gets the addresses that it spans. */
static int tdsl_place(const tdsl_tensor *tensor, int is_result, int64_t *entry, uintptr_t range[2], int *is_pitched) {
    int64_t *shape = entry + 1, *strides = shape + tensor->rank, dense = 1;
    if (tensor->rank && !tensor->shape) return TDSL_BAD_ARGUMENT;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] != shape[axis]) return TDSL_BAD_SHAPE;
        strides[axis] = dense;
        dense *= shape[axis];
    }
    range[0] = range[1] = (uintptr_t)tensor->data;
    entry[0] = (int64_t)range[0];
    if (!dense) return TDSL_OK;
    if (!range[0] || range[0] % tensor->element_bytes) return TDSL_BAD_ARGUMENT;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->strides && shape[axis] > 1 && tensor->strides[axis] != strides[axis]) {
            int64_t limit = 1024 * TDSL_MAX_ELEMENTS / shape[axis];
            strides[axis] = tensor->strides[axis];
            if (axis >= tensor->rank - tensor->row_rank || strides[axis] > limit || strides[axis] < -limit)
                return TDSL_BAD_STRIDES;
            *is_pitched = 1;
        }
        range[strides[axis] > 0] += (uintptr_t)(strides[axis] * (shape[axis] - 1) * tensor->element_bytes);
    }
    range[1] += tensor->element_bytes;
    return is_result && !tdsl_is_spread(shape, strides, tensor->rank) ? TDSL_BAD_STRIDES : TDSL_OK;
}

static int tdsl_ranges_meet(const uintptr_t a[2], const uintptr_t b[2]) {
    return (a[0] > b[0] ? a[0] : b[0]) < (a[1] < b[1] ? a[1] : b[1]);
}

static int tdsl_call(const tdsl_function *f, const tdsl_tensor *tensors, int64_t *frame, uintptr_t (*ranges)[2],
                     void *scratch, size_t scratch_bytes, const tdsl_threads *threads) {
    int64_t bytes[3];
    int kernel = 0, own_kernel = 0, overlaps = 0;
    if (!TDSL_CPU_SUITS) return TDSL_UNSUPPORTED_CPU;
    if (threads && !threads->run) return TDSL_BAD_ARGUMENT;
    int status = tdsl_measure_all(f, tensors, threads ? threads->count : 1, frame, bytes);
    for (int k = 0; k < f->tensors && !status; k++)
        status = tdsl_place(&tensors[k], k >= f->parameters, tdsl_entry(frame, tensors, k), ranges[k], &kernel);
    if (status) return status;
    if (bytes[2] && (!scratch || scratch_bytes < (size_t)bytes[2])) return TDSL_BAD_SCRATCH;

    const uintptr_t scratch_range[2] = {(uintptr_t)scratch, (uintptr_t)scratch + (uintptr_t)bytes[2]};
    for (int k = 0; k < f->tensors; k++) {
        if (tdsl_ranges_meet(ranges[k], scratch_range)) return TDSL_OVERLAP;
        for (int other = 0; k >= f->parameters && other < k; other++) {
            if (!tdsl_ranges_meet(ranges[k], ranges[other])) continue;
            const tdsl_alias *alias = NULL;
            for (int i = 0; i < f->alias_count; i++)
                if (f->aliases[i].result == k && f->aliases[i].parameter == other) alias = &f->aliases[i];
            size_t entry_bytes = (1 + 2 * (size_t)tensors[k].rank) * sizeof(int64_t);
            if (!alias || memcmp(tdsl_entry(frame, tensors, k), tdsl_entry(frame, tensors, other), entry_bytes))
                return TDSL_OVERLAP;
            if (alias->kernel) kernel = own_kernel = alias->kernel;
            if (overlaps++ && own_kernel) return TDSL_OVERLAP;
        }
    }
    frame[0] = overlaps > 0;

    static char no_scratch[1];
    char *shared = bytes[2] ? (char *)scratch + (-(uintptr_t)scratch & 63) : no_scratch;
    tdsl_job job = {.threads = threads, .local = shared + bytes[0], .local_bytes = bytes[1]};
    f->kernels[kernel].run(frame, shared, tdsl_divide, &job);
    return TDSL_OK;
}
