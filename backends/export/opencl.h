#ifndef TDSL_OPENCL_VERSION
#define TDSL_OPENCL_VERSION 1

/* After either of these, the device's `_error` function says why. */
enum {
    TDSL_UNSUPPORTED_DEVICE = 7, /* the device cannot build or hold the kernels; no result has been written to */
    TDSL_OPENCL_FAILED = 8       /* a call to the driver failed, perhaps after some of the work was enqueued */
};

#endif
