/* What stands between a caller and the kernels: the checks, and the choice of a variant. */

#include <stdlib.h>

#define TDSL_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    const void *data;
    const int64_t *shape, *strides;
    int rank, row_rank; /* the last row_rank axes make a row */
    int element_bytes;
    size_t offset; /* in elements, where `data` is an OpenCL buffer */
} tdsl_tensor;

/* Where a tensor turns out to lie. Addresses in different spaces have nothing to do with each other. */
typedef struct {
    const void *space;
    uint64_t first, low, high; /* its first element, and the bytes that it spans */
    int packed;                /* how many of its last axes have no gaps */
} tdsl_place;

/* One of a function's kernels. It serves the shapes that `measure` accepts, if each tensor is as packed as it says. */
typedef struct tdsl_code tdsl_code;
typedef struct {
    int (*measure)(int64_t *frame, int64_t *scratch);
    const unsigned char *packed;
    int in_place; /* 0, or the number of the alias that it is made for */
    const tdsl_code *code;
} tdsl_variant;

/* A result that may be the very same memory as a parameter. `number` is 0 unless that takes a variant of its own. */
typedef struct {
    int result, parameter, number;
} tdsl_alias;

/* The variants are in order, best first. */
typedef struct {
    int parameters, tensors, variant_count, alias_count;
    const tdsl_variant *variants;
    const tdsl_alias *aliases;
} tdsl_function;

typedef struct {
    const tdsl_function *f;
    const tdsl_tensor *tensors;
    int64_t *frame; /* a word of flags, each tensor's address, shape and strides, and the constants' address */
    tdsl_place *places;
    int64_t shared_bytes, thread_bytes; /* of scratch memory, enough for any variant */
    int overlaps, in_place;
} tdsl_call;

static int64_t *tdsl_entry(const tdsl_call *call, int position) {
    int64_t *entry = call->frame + 1;
    for (int k = 0; k < position; k++) entry += 1 + 2 * call->tensors[k].rank;
    return entry;
}

static int tdsl_is_shape(const int64_t *shape, int rank) {
    int64_t elements = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || shape[axis] > TDSL_MAX_ELEMENTS / elements) return 0;
        if (shape[axis]) elements *= shape[axis];
    }
    return 1;
}

/* Puts all shapes in the frame, and works out the scratch memory. */
static int tdsl_measure_all(tdsl_call *call) {
    const tdsl_function *f = call->f;
    for (int k = 0; k < f->parameters; k++) {
        const tdsl_tensor *tensor = &call->tensors[k];
        if (tensor->rank && !tensor->shape) return TDSL_BAD_ARGUMENT;
        if (!tdsl_is_shape(tensor->shape, tensor->rank)) return TDSL_BAD_SHAPE;
        for (int axis = 0; axis < tensor->rank; axis++) tdsl_entry(call, k)[1 + axis] = tensor->shape[axis];
    }
    int status = TDSL_BAD_SHAPE;
    for (int k = 0; k < f->variant_count; k++) {
        int64_t bytes[2];
        if (f->variants[k].measure(call->frame, bytes)) continue;
        if (bytes[0] > call->shared_bytes) call->shared_bytes = (bytes[0] + 63) / 64 * 64;
        if (bytes[1] > call->thread_bytes) call->thread_bytes = (bytes[1] + 63) / 64 * 64;
        status = TDSL_OK;
    }
    for (int k = f->parameters; k < f->tensors; k++)
        if (!tdsl_is_shape(tdsl_entry(call, k) + 1, call->tensors[k].rank)) return TDSL_BAD_SHAPE;
    return status;
}

static void tdsl_report_shapes(const tdsl_call *call, int64_t *const *shapes) {
    for (int k = call->f->parameters; k < call->f->tensors; k++, shapes++)
        for (int axis = 0; *shapes && axis < call->tensors[k].rank; axis++)
            (*shapes)[axis] = tdsl_entry(call, k)[1 + axis];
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

/* Checks one tensor, whose first element is at this address, and completes its entry and its place. */
static int tdsl_locate(tdsl_call *call, int position, const void *space, uint64_t first) {
    const tdsl_tensor *tensor = &call->tensors[position];
    tdsl_place *place = &call->places[position];
    int64_t *entry = tdsl_entry(call, position), *shape = entry + 1, *strides = shape + tensor->rank, dense = 1;
    if (tensor->rank && !tensor->shape) return TDSL_BAD_ARGUMENT;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] != shape[axis]) return TDSL_BAD_SHAPE;
        strides[axis] = dense;
        dense *= shape[axis];
    }
    *place = (tdsl_place){space, first, first, first, tensor->rank};
    entry[0] = (int64_t)first;
    if (!dense) return TDSL_OK;
    if (!tensor->data || first % tensor->element_bytes) return TDSL_BAD_ARGUMENT;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->strides && shape[axis] > 1 && tensor->strides[axis] != strides[axis]) {
            const int64_t limit = 1024 * TDSL_MAX_ELEMENTS / shape[axis];
            strides[axis] = tensor->strides[axis];
            place->packed = tensor->rank - 1 - axis;
            if (place->packed < tensor->row_rank || strides[axis] > limit || strides[axis] < -limit)
                return TDSL_BAD_STRIDES;
        }
        const int64_t reach = strides[axis] * (shape[axis] - 1) * tensor->element_bytes;
        *(reach > 0 ? &place->high : &place->low) += (uint64_t)reach;
    }
    place->high += tensor->element_bytes;
    const int is_result = position >= call->f->parameters;
    return is_result && !tdsl_is_spread(shape, strides, tensor->rank) ? TDSL_BAD_STRIDES : TDSL_OK;
}

static int tdsl_meet(const tdsl_place *a, const tdsl_place *b) {
    return a->space == b->space && (a->low > b->low ? a->low : b->low) < (a->high < b->high ? a->high : b->high);
}

static int tdsl_check_overlaps(tdsl_call *call, const tdsl_place *scratch) {
    const tdsl_function *f = call->f;
    for (int k = 0; k < f->tensors; k++) {
        if (tdsl_meet(&call->places[k], scratch)) return TDSL_OVERLAP;
        for (int other = 0; k >= f->parameters && other < k; other++) {
            if (!tdsl_meet(&call->places[k], &call->places[other])) continue;
            const tdsl_alias *alias = NULL;
            for (int i = 0; i < f->alias_count; i++)
                if (f->aliases[i].result == k && f->aliases[i].parameter == other) alias = &f->aliases[i];
            const size_t entry_bytes = (1 + 2 * (size_t)call->tensors[k].rank) * sizeof(int64_t);
            if (!alias || memcmp(tdsl_entry(call, k), tdsl_entry(call, other), entry_bytes)) return TDSL_OVERLAP;
            if (alias->number) call->in_place = alias->number;
            if (call->overlaps++ && call->in_place) return TDSL_OVERLAP;
        }
    }
    return TDSL_OK;
}

/* Some variant serves every call that has passed the checks. */
static int tdsl_serves(const tdsl_variant *variant, tdsl_call *call) {
    for (int k = 0; k < call->f->tensors; k++)
        if (call->places[k].packed < variant->packed[k]) return 0;
    return variant->in_place == call->in_place && !variant->measure(call->frame, (int64_t[2]){0, 0});
}
