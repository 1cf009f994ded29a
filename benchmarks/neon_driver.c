/* Reads memory from standard input, runs `call` on it twice, and writes it out. The second run is the one counted. */
#include <stdint.h>
#include <stdio.h>

static _Alignas(64) char memory[16 << 20];

void call(char *memory);

/* What runs between two of these shows in the emulator's log. */
__attribute__((noipa)) void mark(void) {}

int main(void) {
    size_t size = fread(memory, 1, sizeof memory, stdin);
    call(memory);
    mark();
    call(memory);
    mark();
    return fwrite(memory, 1, size, stdout) != size;
}
