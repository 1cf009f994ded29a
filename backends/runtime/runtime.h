/* How a generated kernel is called. */
#define _GNU_SOURCE
#include <stdint.h>

typedef void tdsl_task(const int64_t *frame, char *shared, char *local, const int64_t *start, const int64_t *stop);
typedef void tdsl_parallel(void *pool, tdsl_task *task, const int64_t *frame, char *shared, int rank,
                           const int64_t *extents, const int64_t *grains, double cycles, int position);
typedef int tdsl_measurer(int64_t *frame, int64_t *scratch);
typedef void tdsl_runner(const int64_t *frame, char *shared, tdsl_parallel *parallel, void *pool);

/* All of a call but the arrays' addresses. Python writes it as 64-bit words; see `launch.py`. */
typedef struct {
    int64_t measure, run;        /* the addresses of the kernel's two functions */
    int64_t threads, min_cycles; /* the most threads to use, and the least work that is worth one */
    int64_t times;               /* 0, or the address of a count of nanoseconds for each pass */
    int64_t operands, words;     /* how many arrays there are, and how long the frame is */
    int64_t data[];              /* the place of each array's address in the frame, then the frame */
} tdsl_plan;

enum { TDSL_DONE, TDSL_NO_MEMORY, TDSL_WRONG_SHAPES, TDSL_CANNOT_LOAD };

void tdsl_start_pool(void); /* once, before any launch */
int tdsl_launch(const tdsl_plan *plan, const int64_t *addresses);
