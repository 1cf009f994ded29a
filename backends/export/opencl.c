/* A call on an OpenCL device: building the kernels that suit it, and putting them in the caller's queue. */

#include <stdio.h>

/* One step of working out the range of every index in a kernel. `a` and `b` are earlier steps, except as noted. */
typedef struct {
    char op; /* + - * / %, < for min, > for max, | for either, r for the range a to b, n for the launch's number a */
    int a, b;
} tdsl_step;

/* A kernel takes a buffer and an offset for each of its `buffers`, its numbers, and a reciprocal for each divisor.
   The first numbers are the lengths of the scans that it lies in, in place of which it gets their positions. */
typedef struct {
    const char *name;
    int group_size, buffer_count, number_count, divisor_count, step_count;
    int scan_count, continued_scans; /* that it lies in, and that the launch before lies in too */
    const int *buffers; /* positions among the tensors, the constants and the parts of the scratch memory */
    const tdsl_step *steps;
} tdsl_launch;

/* `numbers` gives where each constant and each part of the scratch starts, then each launch's count of groups, numbers
   and divisors. */
struct tdsl_code {
    const char *source;
    void (*numbers)(const int64_t *frame, int64_t *numbers);
    int constant_count, scratch_count, launch_count, number_count;
    const tdsl_launch *launches;
};

/* What a device keeps between calls: one build of some code. */
typedef struct tdsl_kept {
    struct tdsl_kept *next;
    const tdsl_code *code;
    int macros, status;
    int kernel_count;
    cl_kernel kernels[];
} tdsl_kept;

enum { TDSL_WIDE_INDICES = 1, TDSL_UNALIGNED_ARRAYS = 2 };

struct tdsl_device {
    cl_command_queue queue;
    cl_context context;
    cl_device_id id;
    cl_command_queue_properties properties;
    cl_device_fp_config floats;
    size_t largest_group, argument_bytes;
    cl_ulong local_bytes;
    cl_mem constants;
    tdsl_kept *kept;
    char error[4096];
};

static int tdsl_fail(tdsl_device *device, int status, const char *format, long long number) {
    snprintf(device->error, sizeof device->error, format, number);
    return status;
}

#define TDSL_TRY(what, expression) \
    do { \
        const cl_int tried = (expression); \
        if (tried) return tdsl_fail(device, TDSL_OPENCL_FAILED, what " failed with OpenCL's error %lld", tried); \
    } while (0)
#define TDSL_ASK(function, object, name, answer) function(object, name, sizeof answer, &answer, NULL)

static int tdsl_open(cl_command_queue queue, tdsl_device **opened) {
    if (!opened) return TDSL_BAD_ARGUMENT;
    *opened = NULL;
    if (!queue) return TDSL_BAD_ARGUMENT;
    tdsl_device device = {.queue = queue};
    cl_bool is_little_endian;
    if (TDSL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, device.context) ||
        TDSL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, device.id) ||
        TDSL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, device.properties) ||
        TDSL_ASK(clGetDeviceInfo, device.id, CL_DEVICE_SINGLE_FP_CONFIG, device.floats) ||
        TDSL_ASK(clGetDeviceInfo, device.id, CL_DEVICE_MAX_WORK_GROUP_SIZE, device.largest_group) ||
        TDSL_ASK(clGetDeviceInfo, device.id, CL_DEVICE_MAX_PARAMETER_SIZE, device.argument_bytes) ||
        TDSL_ASK(clGetDeviceInfo, device.id, CL_DEVICE_LOCAL_MEM_SIZE, device.local_bytes) ||
        TDSL_ASK(clGetDeviceInfo, device.id, CL_DEVICE_ENDIAN_LITTLE, is_little_endian))
        return TDSL_OPENCL_FAILED;
    if (!is_little_endian) return TDSL_UNSUPPORTED_DEVICE;
    if (!(*opened = malloc(sizeof device))) return TDSL_OPENCL_FAILED;
    **opened = device;
    clRetainContext(device.context);
    clRetainCommandQueue(queue);
    return TDSL_OK;
}

static void tdsl_close(tdsl_device *device) {
    if (!device) return;
    for (tdsl_kept *kept; (kept = device->kept); free(kept)) {
        device->kept = kept->next;
        for (int k = 0; k < kept->kernel_count; k++) clReleaseKernel(kept->kernels[k]);
    }
    if (device->constants) clReleaseMemObject(device->constants);
    clReleaseCommandQueue(device->queue);
    clReleaseContext(device->context);
    free(device);
}

/* A new one has the status -1. */
static tdsl_kept *tdsl_keep(tdsl_device *device, const tdsl_code *code, int macros) {
    tdsl_kept *kept = device->kept;
    while (kept && (kept->code != code || kept->macros != macros)) kept = kept->next;
    if (kept || !(kept = malloc(sizeof *kept + code->launch_count * sizeof(cl_kernel)))) return kept;
    *kept = (tdsl_kept){.next = device->kept, .code = code, .macros = macros, .status = -1};
    return device->kept = kept;
}

static int tdsl_refuse_group(tdsl_device *device, size_t largest) {
    const char *advice = "this device cannot run groups so large: export with --work-group %lld";
    long long power = 1;
    while (2 * (size_t)power <= largest) power *= 2;
    return tdsl_fail(device, TDSL_UNSUPPORTED_DEVICE, advice, power);
}

static int tdsl_explain_build(tdsl_device *device, cl_program program) {
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    snprintf(device->error, sizeof device->error, "the driver could not build the kernels. Its log:\n%s", log ? log : "");
    free(log);
    return TDSL_UNSUPPORTED_DEVICE;
}

/* Only a built kernel can say how large its groups may be. */
static int tdsl_make_kernels(tdsl_device *device, const tdsl_code *code, cl_program program, tdsl_kept *built) {
    for (int k = 0; k < code->launch_count; k++) {
        const size_t group_size = code->launches[k].group_size;
        cl_int error;
        size_t largest;
        cl_ulong local;
        if (k == built->kernel_count) {
            built->kernels[k] = clCreateKernel(program, code->launches[k].name, &error);
            TDSL_TRY("clCreateKernel", error);
            built->kernel_count++;
        }
        cl_kernel kernel = built->kernels[k];
        error = clGetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof largest, &largest, NULL);
        TDSL_TRY("clGetKernelWorkGroupInfo", error);
        error = clGetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local, &local, NULL);
        TDSL_TRY("clGetKernelWorkGroupInfo", error);
        if (largest < group_size) return tdsl_refuse_group(device, largest);
        if (local > device->local_bytes) return tdsl_refuse_group(device, group_size / 2);
    }
    return TDSL_OK;
}

static int tdsl_build(tdsl_device *device, const tdsl_code *code, tdsl_kept *built) {
    for (const tdsl_launch *launch = code->launches; launch < code->launches + code->launch_count; launch++) {
        if ((size_t)launch->group_size > device->largest_group) return tdsl_refuse_group(device, device->largest_group);
        const size_t index_bytes = built->macros & TDSL_WIDE_INDICES ? 8 : 4;
        const size_t bytes = launch->buffer_count * (8 + index_bytes) + launch->number_count * index_bytes;
        if (bytes + 8 * launch->divisor_count > device->argument_bytes) {
            const char *fault = "a kernel needs more than the %lld bytes of arguments that this device allows";
            return tdsl_fail(device, TDSL_UNSUPPORTED_DEVICE, fault, (long long)device->argument_bytes);
        }
    }
    char options[160];
    const int is_exact = (device->floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w%s%s%s",
             is_exact ? " -cl-fp32-correctly-rounded-divide-sqrt -DEXACT_DIVIDE_SQRT" : "",
             built->macros & TDSL_WIDE_INDICES ? " -DWIDE_INDICES" : "",
             built->macros & TDSL_UNALIGNED_ARRAYS ? " -DUNALIGNED_ARRAYS" : "");
    cl_int error;
    const char *sources[] = {tdsl_prelude, code->source};
    cl_program program = clCreateProgramWithSource(device->context, 2, sources, NULL, &error);
    TDSL_TRY("clCreateProgramWithSource", error);
    const int status = clBuildProgram(program, 1, &device->id, options, NULL, NULL)
                           ? tdsl_explain_build(device, program)
                           : tdsl_make_kernels(device, code, program, built);
    clReleaseProgram(program);
    return status;
}

static int64_t tdsl_apply(char op, int64_t a, int64_t b) {
    switch (op) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '/': return a / b - (a % b < 0);
    case '<': return a < b ? a : b;
    default: return a > b ? a : b;
    }
}

/* Whether no index can overflow an int, and every divisor is positive. */
static int tdsl_fits_32_bits(const tdsl_launch *launch, const int64_t *numbers) {
    int32_t lows[launch->step_count], highs[launch->step_count];
    for (int k = 0; k < launch->step_count; k++) {
        const tdsl_step step = launch->steps[k];
        int64_t low = INT64_MAX, high = INT64_MIN;
        if ((step.op == '/' || step.op == '%') && lows[step.b] <= 0) return 0;
        switch (step.op) {
        case 'r': low = step.a, high = step.b; break;
        case 'n': low = high = numbers[step.a]; break;
        case '%': low = 0, high = highs[step.b] - 1; break;
        case '|':
            low = tdsl_apply('<', lows[step.a], lows[step.b]), high = tdsl_apply('>', highs[step.a], highs[step.b]);
            break;
        default:
            for (int corner = 0; corner < 4; corner++) {
                const int64_t a = (corner & 1 ? highs : lows)[step.a], b = (corner & 2 ? highs : lows)[step.b];
                const int64_t value = tdsl_apply(step.op, a, b);
                low = tdsl_apply('<', low, value), high = tdsl_apply('>', high, value);
            }
        }
        if (low < -INT32_MAX || high > INT32_MAX) return 0;
        lows[k] = (int32_t)low, highs[k] = (int32_t)high;
    }
    return 1;
}

/* (m, s) such that a / divisor is (2 * a * m) >> (32 + s), for every a below 2^31. */
static cl_uint2 tdsl_reciprocal(int64_t divisor) {
    cl_uint shift = 0;
    divisor = divisor < 1 ? 1 : divisor > INT32_MAX ? INT32_MAX : divisor;
    while ((divisor - 1) >> shift) shift++;
    return (cl_uint2){{(cl_uint)((((int64_t)1 << (31 + shift)) + divisor - 1) / divisor), shift}};
}

static cl_int tdsl_set_index(cl_kernel kernel, cl_uint position, int64_t value, int is_wide) {
    const cl_int narrow = (cl_int)value;
    return is_wide ? clSetKernelArg(kernel, position, 8, &value) : clSetKernelArg(kernel, position, 4, &narrow);
}

/* `buffers` and `origins` are those of the tensors, the constants and the parts of the scratch memory. */
static int tdsl_enqueue(tdsl_device *device, const tdsl_launch *launch, cl_kernel kernel, int is_wide,
                        const cl_mem *buffers, const int64_t *origins, const int64_t *numbers,
                        const int64_t *positions) {
    const size_t group_size = launch->group_size, items = group_size * (size_t)*numbers++;
    cl_uint at = 0;
    for (int k = 0; k < launch->buffer_count; k++) {
        TDSL_TRY("clSetKernelArg", clSetKernelArg(kernel, at++, sizeof(cl_mem), &buffers[launch->buffers[k]]));
        TDSL_TRY("clSetKernelArg", tdsl_set_index(kernel, at++, origins[launch->buffers[k]], is_wide));
    }
    for (int k = 0; k < launch->number_count; k++, numbers++)
        TDSL_TRY("clSetKernelArg", tdsl_set_index(kernel, at++, k < launch->scan_count ? positions[k] : *numbers, is_wide));
    for (int k = 0; k < launch->divisor_count && !is_wide; k++) {
        const cl_uint2 reciprocal = tdsl_reciprocal(*numbers++);
        TDSL_TRY("clSetKernelArg", clSetKernelArg(kernel, at++, sizeof reciprocal, &reciprocal));
    }
    TDSL_TRY("clEnqueueNDRangeKernel",
             clEnqueueNDRangeKernel(device->queue, kernel, 1, NULL, &items, &group_size, 0, NULL, NULL));
    return TDSL_OK;
}

static cl_int tdsl_keep_order(const tdsl_device *device) {
    const int is_out_of_order = (device->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
    return is_out_of_order ? clEnqueueBarrierWithWaitList(device->queue, 0, NULL, NULL) : CL_SUCCESS;
}

/* What the launches of one call have in common. `starts` points to each one's count of groups. */
typedef struct {
    const tdsl_launch *launches;
    const cl_kernel *kernels;
    int is_wide;
    const cl_mem *buffers;
    const int64_t *origins, *const *starts;
    int64_t *positions;
} tdsl_sequence;

/* The launches from `first` up to `stop`, which lie in the same `depth` scans. */
static int tdsl_enqueue_all(tdsl_device *device, const tdsl_sequence *s, int first, int stop, int depth) {
    int status = TDSL_OK;
    for (int k = first, next; k < stop && !status; k = next) {
        for (next = k + 1; next < stop && s->launches[next].continued_scans > depth;) next++;
        if (s->launches[k].scan_count > depth) {
            for (s->positions[depth] = 0; s->positions[depth] < s->starts[k][1 + depth] && !status; s->positions[depth]++)
                status = tdsl_enqueue_all(device, s, k, next, depth + 1);
        } else if (*s->starts[k] > 0) {
            TDSL_TRY("a barrier", tdsl_keep_order(device));
            status = tdsl_enqueue(device, &s->launches[k], s->kernels[k], s->is_wide, s->buffers, s->origins,
                                  s->starts[k], s->positions);
        }
    }
    return status;
}

static int tdsl_upload(tdsl_device *device, const void *values, size_t size, cl_mem *buffer) {
    const cl_mem_flags flags = CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR;
    cl_int error = CL_SUCCESS;
    if (size) *buffer = clCreateBuffer(device->context, flags, size, (void *)values, &error);
    TDSL_TRY("clCreateBuffer", error);
    return TDSL_OK;
}

static int tdsl_run_code(tdsl_device *device, const tdsl_call *call, const tdsl_code *code, int macros,
                         const cl_mem *tensor_buffers, cl_mem scratch) {
    const int tensors = call->f->tensors, parts = code->constant_count + code->scratch_count;
    cl_mem buffers[tensors + parts];
    int64_t origins[tensors + parts], numbers[code->number_count + 1];
    const int64_t *starts[code->launch_count + 1];
    code->numbers(call->frame, numbers);
    for (int k = 0; k < tensors + parts; k++) {
        buffers[k] = k < tensors ? tensor_buffers[k] : k < tensors + code->constant_count ? device->constants : scratch;
        origins[k] = k < tensors ? (int64_t)call->tensors[k].offset : numbers[k - tensors];
    }
    starts[0] = numbers + parts;
    for (int k = 0; k < code->launch_count; k++) {
        starts[k + 1] = starts[k] + 1 + code->launches[k].number_count + code->launches[k].divisor_count;
        if (*starts[k] > 0 && !tdsl_fits_32_bits(&code->launches[k], starts[k])) macros |= TDSL_WIDE_INDICES;
    }

    tdsl_kept *built = tdsl_keep(device, code, macros);
    TDSL_TRY("malloc", built ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY);
    if (built->status == -1 || built->status == TDSL_OPENCL_FAILED) built->status = tdsl_build(device, code, built);
    int64_t positions[code->number_count + 1];
    const int is_wide = macros & TDSL_WIDE_INDICES;
    const tdsl_sequence sequence = {code->launches, built->kernels, is_wide, buffers, origins, starts, positions};
    const int status = built->status ? built->status : tdsl_enqueue_all(device, &sequence, 0, code->launch_count, 0);
    TDSL_TRY("a barrier", tdsl_keep_order(device));
    return status;
}

/* A sub-buffer lies in its parent's space. `host` is where the buffer starts, if it is over the host's memory. */
static cl_int tdsl_find_buffer(cl_mem buffer, tdsl_place *place, uintptr_t *host) {
    size_t start = 0, size = 0;
    cl_mem parent = NULL;
    void *pointer = NULL;
    const cl_int failed = buffer && (TDSL_ASK(clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT, parent) ||
                                     TDSL_ASK(clGetMemObjectInfo, buffer, CL_MEM_OFFSET, start) ||
                                     TDSL_ASK(clGetMemObjectInfo, buffer, CL_MEM_SIZE, size) ||
                                     TDSL_ASK(clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR, pointer));
    *place = (tdsl_place){.space = parent ? parent : buffer, .low = start, .high = start + size};
    *host = (uintptr_t)pointer;
    return failed;
}

/* Checks a tensor that lies in one of the caller's buffers, and adds the macros that its place calls for. */
static int tdsl_locate_in_buffer(tdsl_call *call, int position, int *macros) {
    const tdsl_tensor *tensor = &call->tensors[position];
    const tdsl_place *place = &call->places[position];
    tdsl_place whole;
    uintptr_t host;
    if (tdsl_find_buffer((cl_mem)tensor->data, &whole, &host)) return TDSL_BAD_ARGUMENT;
    const uint64_t start = (uint64_t)tensor->offset * tensor->element_bytes;
    const int status = tdsl_locate(call, position, whole.space, whole.low + start);
    if (status || place->low == place->high) return status;
    const int is_inside = whole.low <= place->low && place->low <= place->first && place->high <= whole.high;
    if (!is_inside || tensor->offset > whole.high || host % tensor->element_bytes) return TDSL_BAD_ARGUMENT;
    if ((start | host) % 16) *macros |= TDSL_UNALIGNED_ARRAYS;
    if ((place->high - whole.low) / tensor->element_bytes > INT32_MAX) *macros |= TDSL_WIDE_INDICES;
    return TDSL_OK;
}

static int tdsl_query(tdsl_call *call, int64_t *const *shapes, size_t *scratch_bytes) {
    const int status = tdsl_measure_all(call);
    if (status) return status;
    if ((int64_t)(size_t)call->shared_bytes != call->shared_bytes) return TDSL_BAD_SHAPE;
    if (shapes) tdsl_report_shapes(call, shapes);
    if (scratch_bytes) *scratch_bytes = (size_t)call->shared_bytes;
    return TDSL_OK;
}

/* `kinds` has a letter for each tensor: it lies in a buffer, or is a scalar in the host's memory. */
static int tdsl_run(tdsl_device *device, tdsl_call *call, const char *kinds, cl_mem scratch) {
    const tdsl_function *f = call->f;
    if (!device) return TDSL_BAD_ARGUMENT;
    size_t needed = 0;
    int macros = 0, status = tdsl_query(call, NULL, &needed);
    for (int k = 0; k < f->tensors && !status; k++)
        status = kinds[k] == 'b' ? tdsl_locate_in_buffer(call, k, &macros) : tdsl_locate(call, k, &kinds[k], 0);
    if (status) return status;
    tdsl_place scratch_place;
    uintptr_t host;
    if (tdsl_find_buffer(scratch, &scratch_place, &host) || scratch_place.high - scratch_place.low < needed || host % 16)
        return TDSL_BAD_SCRATCH;
    scratch_place.high = scratch_place.low + needed;
    if (tdsl_check_overlaps(call, &scratch_place)) return TDSL_OVERLAP;
    if (needed > INT32_MAX || TDSL_CONSTANT_BYTES > INT32_MAX) macros |= TDSL_WIDE_INDICES;
    if (!device->constants) status = tdsl_upload(device, tdsl_constants, TDSL_CONSTANT_BYTES, &device->constants);

    cl_mem buffers[f->tensors];
    for (int k = 0; k < f->tensors; k++) {
        buffers[k] = kinds[k] == 'b' ? (cl_mem)call->tensors[k].data : NULL;
        if (kinds[k] != 'b' && !status)
            status = tdsl_upload(device, call->tensors[k].data, call->tensors[k].element_bytes, &buffers[k]);
    }
    status = status ? status : TDSL_UNSUPPORTED_DEVICE;
    for (int k = 0; k < f->variant_count && status == TDSL_UNSUPPORTED_DEVICE; k++)
        if (tdsl_serves(&f->variants[k], call))
            status = tdsl_run_code(device, call, f->variants[k].code, macros, buffers, scratch);
    for (int k = 0; k < f->tensors; k++)
        if (kinds[k] != 'b' && buffers[k]) clReleaseMemObject(buffers[k]);
    return status;
}
