#ifndef TDSL_EXPORT_VERSION
#define TDSL_EXPORT_VERSION 1

/* Every function returns one of these. Unless it is TDSL_OK, no result has been written to. */
enum {
    TDSL_OK = 0,
    TDSL_BAD_ARGUMENT = 1,    /* a null or misaligned pointer, or fewer than one thread */
    TDSL_BAD_SHAPE = 2,       /* a shape does not suit the function, or is not the result's */
    TDSL_BAD_STRIDES = 3,     /* a row has gaps, or two elements of a result share a place */
    TDSL_BAD_SCRATCH = 4,     /* less scratch memory than the query asked for */
    TDSL_OVERLAP = 5,         /* a result overlaps another tensor in a way that the function does not allow */
    TDSL_UNSUPPORTED_CPU = 6  /* the CPU lacks the target's instructions */
};

/* The caller's threads. `run` calls work(job, i) once for each i from 0 to parts - 1, on any threads and in any order,
 * and returns when all have finished. `parts` is never more than `count`. */
typedef struct tdsl_threads {
    int count;
    void (*run)(void *context, void (*work)(void *job, int i), void *job, int parts);
    void *context;
} tdsl_threads;

#endif
