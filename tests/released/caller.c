/* A user's program, written against board.h as release 0.1 exported it. Never change this file. */
#include <stdlib.h>

#include "board.h"

static void in_turn(void *context, void (*work)(void *job, int i), void *job, int parts) {
    (void)context;
    for (int i = 0; i < parts; i++) work(job, i);
}

int main(void) {
    int32_t x[2][4] = {{1, 2, 3, 99}, {4, 5, 6, 99}}, out[2][3], total;
    const int64_t shape[2] = {2, 3}, unlucky[2] = {2, 13}, pitched[2] = {4, 1}, gaps[2] = {1, 2};
    const tdsl_threads threads = {2, in_turn, NULL};
    int64_t out_shape[2];
    size_t size;
    if (board_offset_query(unlucky, out_shape, 2, &size) != TDSL_BAD_SHAPE) return 1;
    if (board_offset_query(shape, out_shape, 0, &size) != TDSL_BAD_ARGUMENT) return 2;
    if (board_offset_query(shape, out_shape, 2, &size) != TDSL_OK || out_shape[0] != 2 || out_shape[1] != 3) return 3;
    void *scratch = malloc(size);
    if (board_offset(x[0], shape, gaps, 10, out[0], shape, NULL, &total, scratch, size, NULL) != TDSL_BAD_STRIDES) return 4;
    if (board_offset(x[0], shape, NULL, 10, &x[0][1], shape, NULL, &total, scratch, size, NULL) != TDSL_OVERLAP) return 5;
    if (board_offset(x[0], shape, pitched, 10, out[0], shape, NULL, &total, scratch, size, &threads) != TDSL_OK) return 6;
    free(scratch);
    return out[0][0] == 11 && out[1][2] == 16 && total == 6 ? 0 : 7;
}
