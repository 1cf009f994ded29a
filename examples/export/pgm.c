#include "pgm.h"

#include <stdio.h>
#include <stdlib.h>

void fail(const char *message) {
    fprintf(stderr, "sharpen: %s\n", message);
    exit(EXIT_FAILURE);
}

uint8_t *read_image(int64_t shape[2]) {
    unsigned width, height, white;
    if (scanf("P5 %5u %5u %5u", &width, &height, &white) != 3 || white != 255 || getchar() == EOF)
        fail("the input must be a binary 8-bit PGM image with no comments");
    shape[0] = height, shape[1] = width;
    const size_t count = (size_t)height * width;
    uint8_t *pixels = malloc(count);
    if (!pixels) fail("out of memory");
    if (fread(pixels, 1, count, stdin) != count) fail("the image is cut short");
    return pixels;
}

void write_image(const uint8_t *pixels, const int64_t shape[2]) {
    const size_t count = (size_t)(shape[0] * shape[1]);
    printf("P5\n%d %d\n255\n", (int)shape[1], (int)shape[0]);
    if (fwrite(pixels, 1, count, stdout) != count) fail("cannot write the result");
}
