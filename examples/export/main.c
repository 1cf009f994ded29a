/* Sharpens a binary PGM image on four threads, with a kernel exported from sharpen.tdsl:
 *
 *     tdsl export sharpen.tdsl --target neon -o build
 *     aarch64-linux-gnu-gcc -O2 -static -pthread -Ibuild main.c build/sharpen.c -o build/sharpen -lm
 *     qemu-aarch64 build/sharpen < in.pgm > out.pgm
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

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

static int fail(const char *message) {
    fprintf(stderr, "sharpen: %s\n", message);
    return EXIT_FAILURE;
}

int main(void) {
    int width, height, white;
    if (scanf("P5 %5d %5d %5d", &width, &height, &white) != 3 || white != 255 || getchar() == EOF)
        return fail("the input must be a binary 8-bit PGM image with no comments");

    const int64_t shape[2] = {height, width};
    int64_t out_shape[2];
    size_t scratch_bytes;
    if (sharpen_unsharp_query(shape, out_shape, THREADS, &scratch_bytes) != TDSL_OK)
        return fail("the image's size does not suit the kernel");

    size_t pixels = (size_t)height * (size_t)width, out_pixels = (size_t)(out_shape[0] * out_shape[1]);
    uint8_t *image = malloc(pixels), *out = malloc(out_pixels);
    void *scratch = malloc(scratch_bytes);
    if (!image || !out || (scratch_bytes && !scratch)) return fail("out of memory");
    if (fread(image, 1, pixels, stdin) != pixels) return fail("the image is cut short");

    const tdsl_threads threads = {THREADS, run_on_threads, NULL};
    if (sharpen_unsharp(image, shape, NULL, 1.3f, out, out_shape, NULL, scratch, scratch_bytes, &threads) != TDSL_OK)
        return fail("the kernel refused its arguments");

    printf("P5\n%d %d\n255\n", (int)out_shape[1], (int)out_shape[0]);
    size_t written = fwrite(out, 1, out_pixels, stdout);
    free(scratch), free(out), free(image);
    return written == out_pixels ? EXIT_SUCCESS : fail("cannot write the result");
}
