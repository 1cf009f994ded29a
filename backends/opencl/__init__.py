"""The OpenCL target: OpenCL C 1.2 from the vector stage, run through pyopencl."""
