/* Sharpens a PGM image on an OpenCL device, with a kernel exported from sharpen.tdsl. */
#include <stdlib.h>

#include "pgm.h"
#include "sharpen_cl.h"

int main(void) {
    int64_t shape[2], out_shape[2];
    uint8_t *image = read_image(shape);
    size_t scratch_bytes;
    if (sharpen_unsharp_cl_query(shape, out_shape, &scratch_bytes) != TDSL_OK)
        fail("the image's size does not suit the kernel");

    /* The queue and the buffers are the program's own. */
    cl_platform_id platform;
    cl_device_id id;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, NULL))
        fail("there is no OpenCL device");
    const size_t bytes = (size_t)(shape[0] * shape[1]);
    cl_context context = clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, id, 0, NULL);
    cl_mem in = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, bytes, image, NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    cl_mem scratch = scratch_bytes ? clCreateBuffer(context, CL_MEM_READ_WRITE, scratch_bytes, NULL, NULL) : NULL;

    sharpen_cl_device *device;
    if (sharpen_cl_open(queue, &device) != TDSL_OK) fail("cannot use the OpenCL device");
    const int status = sharpen_unsharp_cl(device, in, 0, shape, NULL, 1.3f, out, 0, out_shape, NULL, scratch);
    if (status >= TDSL_UNSUPPORTED_DEVICE) fail(sharpen_cl_error(device));
    if (status != TDSL_OK) fail("the kernel refused its arguments");
    if (clEnqueueReadBuffer(queue, out, CL_TRUE, 0, bytes, image, 0, NULL, NULL)) fail("cannot read the result");
    write_image(image, out_shape);

    sharpen_cl_close(device);
    if (scratch) clReleaseMemObject(scratch);
    clReleaseMemObject(out), clReleaseMemObject(in), clReleaseCommandQueue(queue), clReleaseContext(context);
    free(image);
}
