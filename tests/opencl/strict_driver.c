/* Preloaded in front of a real OpenCL driver, this uses the liberties that the specification gives one, as Mali does,
 * and refuses what the specification leaves undefined:
 *
 * - Division is up to 2.5 ULP off and square roots 2, and the option for exact ones is an error.
 * - The device allows groups of 128. A built kernel allows STRICT_KERNEL_GROUP, if that is set.
 * - A buffer over host memory is a copy, written back whole. Two such buffers may not overlap.
 * - A kernel may not wait for another queue's write until that queue is flushed.
 * - A context may not be used once it is released.
 * - With STRICT_EMBEDDED, there are no 64-bit integers, and arguments may take 256 bytes.
 */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
enum { GROUP = 128, MOST = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { cl_mem buffer; char *host; size_t size; } copies[MOST];
static struct { cl_context context; int count; } contexts[MOST];
static cl_command_queue unflushed;

static void require(int holds, const char *rule) {
    if (!holds) fprintf(stderr, "strict driver: %s\n", rule), _Exit(3);
}

static size_t kernel_group(void) { return getenv("STRICT_KERNEL_GROUP") ? atoi(getenv("STRICT_KERNEL_GROUP")) : GROUP; }
static size_t argument_bytes(void) { return getenv("STRICT_EMBEDDED") ? 256 : 1024; }

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *returned) {
    if (name == CL_DEVICE_PROFILE && getenv("STRICT_EMBEDDED")) {
        if (returned) *returned = sizeof "EMBEDDED_PROFILE";
        if (value) strcpy(value, "EMBEDDED_PROFILE");
        return CL_SUCCESS;
    }
    cl_int status = REAL(clGetDeviceInfo)(device, name, size, value, returned);
    if (status || !value) return status;
    if (name == CL_DEVICE_SINGLE_FP_CONFIG)
        *(cl_device_fp_config *)value &= ~(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT | CL_FP_FMA);
    if (name == CL_DEVICE_MAX_WORK_GROUP_SIZE) *(size_t *)value = GROUP;
    if (name == CL_DEVICE_MAX_PARAMETER_SIZE) *(size_t *)value = argument_bytes();
    return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t size,
                                void *value, size_t *returned) {
    cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, name, size, value, returned);
    if (value && name == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)value = kernel_group();
    return status;
}

/* `off` moves an ordinary float by some ULP, up or down as its bits happen to say, and leaves other types alone. */
static const char INEXACT[] =
    "#define ANY static inline __attribute__((overloadable))\n"
    "#define OFF(F, I) ANY F off(F x, int n) { I b = as_##I(x), step = ((b ^ b >> 7) & 2) - 1;"
    "   return fabs(x) > 1e-37f && fabs(x) < 1e38f ? as_##F(b + n * step) : x; }"
    "   ANY F off_sqrt(F x) { return off(sqrt(x), 2); }\n"
    "#define SAME(T) ANY T off(T x, int n) { return x; }\n"
    "OFF(float, int) OFF(float2, int2) OFF(float4, int4) OFF(float8, int8) OFF(float16, int16)\n"
    "SAME(int) SAME(uint) SAME(long) SAME(ulong)\n"
    "#undef sqrt\n#define sqrt off_sqrt\n";
static const char EMBEDDED[] = "#define __EMBEDDED_PROFILE__ 1\n#define long no_long\n#define ulong no_ulong\n"
                               "#undef upsample\n#define upsample no_upsample\n";

/* Each `a / b` becomes `a / off(b, 1)`. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                     cl_int *status) {
    char *source;
    size_t length;
    FILE *out = open_memstream(&source, &length);
    fprintf(out, "%s%s", INEXACT, getenv("STRICT_EMBEDDED") ? EMBEDDED : "");
    for (cl_uint k = 0; k < count; k++) {
        const char *at = texts[k], *end = at + (lengths && lengths[k] ? lengths[k] : strlen(at));
        while (at < end) {
            if (strncmp(at, " / ", 3)) {
                fputc(*at++, out);
                continue;
            }
            const char *divisor = at += 3;
            for (int depth = 0; at < end && (depth || !strchr(" ,;)\n", *at)); at++) depth += (*at == '(') - (*at == ')');
            fprintf(out, " / off(%.*s, 1)", (int)(at - divisor), divisor);
        }
    }
    fclose(out);
    cl_program program = REAL(clCreateProgramWithSource)(context, 1, (const char **)&source, NULL, status);
    free(source);
    return program;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void (*notify)(cl_program, void *), void *data) {
    if (options && strstr(options, "-cl-fp32-correctly-rounded-divide-sqrt")) return CL_INVALID_BUILD_OPTIONS;
    return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    require(8 * (index + 1) <= argument_bytes(), "too many bytes of arguments");
    return REAL(clSetKernelArg)(kernel, index, size, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                              cl_event *done) {
    if (local[0] > kernel_group()) return CL_INVALID_WORK_GROUP_SIZE;
    for (cl_uint k = 0; k < count; k++) {
        cl_command_queue source;
        clGetEventInfo(waits[k], CL_EVENT_COMMAND_QUEUE, sizeof source, &source, NULL);
        require(!source || source == queue || source != unflushed, "a wait for a queue that was not flushed");
    }
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, count, waits, done);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                            const void *from, cl_uint count, const cl_event *waits, cl_event *done) {
    if (!blocks) unflushed = queue;
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, offset, size, from, count, waits, done);
}

cl_int clFlush(cl_command_queue queue) {
    if (queue == unflushed) unflushed = NULL;
    return REAL(clFlush)(queue);
}

/* The place of a buffer among the copies, or with NULL a free place. */
static int copy_of(cl_mem buffer) {
    for (int k = 0; k < MOST; k++)
        if (copies[k].buffer == buffer) return k;
    return -1;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
    if (!(flags & CL_MEM_USE_HOST_PTR)) return REAL(clCreateBuffer)(context, flags, size, host, status);
    char *start = host;
    pthread_mutex_lock(&lock);
    for (int k = 0; k < MOST; k++)
        require(!copies[k].buffer || start >= copies[k].host + copies[k].size || copies[k].host >= start + size,
                "two buffers over the same host memory");
    int k = copy_of(NULL);
    copies[k].host = host, copies[k].size = size;
    cl_mem buffer = REAL(clCreateBuffer)(context, flags ^ CL_MEM_USE_HOST_PTR ^ CL_MEM_COPY_HOST_PTR, size, host, status);
    copies[k].buffer = buffer;
    pthread_mutex_unlock(&lock);
    return buffer;
}

cl_int clGetMemObjectInfo(cl_mem buffer, cl_mem_info name, size_t size, void *value, size_t *returned) {
    cl_int status = REAL(clGetMemObjectInfo)(buffer, name, size, value, returned);
    if (value && name == CL_MEM_FLAGS && copy_of(buffer) >= 0)
        *(cl_mem_flags *)value ^= CL_MEM_USE_HOST_PTR ^ CL_MEM_COPY_HOST_PTR;
    return status;
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint count, const cl_event *waits, cl_event *done, cl_int *status) {
    void *mapped = REAL(clEnqueueMapBuffer)(queue, buffer, CL_TRUE, flags, offset, size, count, waits, done, status);
    int k = copy_of(buffer);
    if (k >= 0) memcpy(copies[k].host + offset, mapped, size);
    return mapped;
}

cl_int clReleaseMemObject(cl_mem buffer) {
    pthread_mutex_lock(&lock);
    if (copy_of(buffer) >= 0) copies[copy_of(buffer)].buffer = NULL;
    pthread_mutex_unlock(&lock);
    return REAL(clReleaseMemObject)(buffer);
}

static int *count_of(cl_context context) {
    int k = 0;
    while (contexts[k].context && contexts[k].context != context) k++;
    contexts[k].context = context;
    return &contexts[k].count;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *status) {
    cl_context context = REAL(clCreateContext)(properties, count, devices, notify, data, status);
    *count_of(context) = 1;
    return context;
}

cl_int clRetainContext(cl_context context) {
    require((*count_of(context))++ > 0, "a context that was released");
    return REAL(clRetainContext)(context);
}

cl_int clReleaseContext(cl_context context) {
    --*count_of(context);
    return REAL(clReleaseContext)(context);
}
