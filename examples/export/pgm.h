/* Binary 8-bit PGM images on standard input and output. */
#include <stdint.h>

_Noreturn void fail(const char *message);
uint8_t *read_image(int64_t shape[2]);
void write_image(const uint8_t *pixels, const int64_t shape[2]);
