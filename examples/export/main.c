/* Sharpens a PGM image on four threads, with a kernel exported from sharpen.tdsl. */
#include <pthread.h>
#include <stdlib.h>

#include "pgm.h"
#include "sharpen.h"

enum { THREADS = 4 };

typedef struct {
    void (*work)(void *job, int i);
    void *job;
    int i;
} part;

static void *run_part(void *argument) {
    part *mine = argument;
    mine->work(mine->job, mine->i);
    return NULL;
}

/* A program that calls kernels often would hand the parts to a pool of threads that it keeps. */
static void run_on_threads(void *context, void (*work)(void *job, int i), void *job, int count) {
    pthread_t threads[THREADS];
    part parts[THREADS];
    int started[THREADS];
    (void)context;
    for (int i = 0; i < count; i++) {
        parts[i] = (part){work, job, i};
        started[i] = pthread_create(&threads[i], NULL, run_part, &parts[i]) == 0;
        if (!started[i]) work(job, i);
    }
    for (int i = 0; i < count; i++)
        if (started[i]) pthread_join(threads[i], NULL);
}

int main(void) {
    int64_t shape[2], out_shape[2];
    uint8_t *image = read_image(shape);
    size_t scratch_bytes;
    const int status = sharpen_unsharp_query(shape, out_shape, THREADS, &scratch_bytes);
    if (status == TDSL_UNSUPPORTED_CPU) fail("this CPU lacks the kernel's instructions");
    if (status != TDSL_OK) fail("the image's size does not suit the kernel");

    uint8_t *out = malloc((size_t)(out_shape[0] * out_shape[1]));
    void *scratch = malloc(scratch_bytes);
    if (!out || (scratch_bytes && !scratch)) fail("out of memory");

    const tdsl_threads threads = {THREADS, run_on_threads, NULL};
    if (sharpen_unsharp(image, shape, NULL, 1.3f, out, out_shape, NULL, scratch, scratch_bytes, &threads) != TDSL_OK)
        fail("the kernel refused its arguments");
    write_image(out, out_shape);
    free(scratch), free(out), free(image);
}
