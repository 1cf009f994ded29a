/* Classifies the PPM image on standard input. Each line of output is a class and its chance, to the last bit. */
#include <stdio.h>
#include <stdlib.h>

#include "classify.h"

static void fail(const char *message) {
    fprintf(stderr, "classify: %s\n", message);
    exit(EXIT_FAILURE);
}

int main(void) {
    unsigned width, height, white;
    if (scanf("P6 %5u %5u %5u", &width, &height, &white) != 3 || white != 255 || getchar() == EOF)
        fail("the input must be a binary 8-bit PPM image with no comments");
    const int64_t shape[3] = {height, width, 3}, five[1] = {5};
    size_t photo_bytes = (size_t)height * width * 3, scratch_bytes;
    if (classify_classify_query(shape, NULL, NULL, 1, &scratch_bytes) != TDSL_OK) fail("the image's size does not suit");

    uint8_t *photo = malloc(photo_bytes);
    void *scratch = malloc(scratch_bytes);
    if (!photo || !scratch) fail("out of memory");
    if (fread(photo, 1, photo_bytes, stdin) != photo_bytes) fail("the image is cut short");

    float chances[5];
    int32_t classes[5];
    if (classify_classify(photo, shape, NULL, chances, five, NULL, classes, five, NULL, scratch, scratch_bytes, NULL))
        fail("the kernel refused its arguments");
    for (int k = 0; k < 5; k++) printf("%d %a\n", (int)classes[k], chances[k]);
    free(scratch), free(photo);
}
