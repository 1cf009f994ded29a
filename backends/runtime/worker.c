/* Runs kernels under an emulator. Each request on standard input is the size of the shared memory, which holds the
   library's path, the plan, the offset of each array, the arrays and the constants. The reply is one byte of status. */
#include "runtime.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PATH_BYTES = 4096 };

static char serve(char *memory) {
    void *library = dlopen(memory, RTLD_NOW);
    if (!library) return TDSL_CANNOT_LOAD;
    tdsl_plan *plan = (tdsl_plan *)(memory + PATH_BYTES);
    plan->measure = (intptr_t)dlsym(library, "tdsl_measure");
    plan->run = (intptr_t)dlsym(library, "tdsl_run");
    int64_t *addresses = plan->data + plan->operands + plan->words;
    addresses[-1] += (intptr_t)memory; /* the constants' offset, with which the frame ends */
    for (int64_t k = 0; k < plan->operands; k++) addresses[k] += (intptr_t)memory;
    return (char)tdsl_launch(plan, addresses);
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    tdsl_start_pool();
    char *memory = NULL;
    size_t mapped = 0, size;
    while (argc == 2 && read(STDIN_FILENO, &size, sizeof size) == sizeof size) {
        if (size != mapped) {
            if (memory) munmap(memory, mapped);
            memory = mmap(NULL, mapped = size, PROT_READ | PROT_WRITE, MAP_SHARED, atoi(argv[1]), 0);
            if (memory == MAP_FAILED) return EXIT_FAILURE;
        }
        char status = serve(memory);
        if (write(STDOUT_FILENO, &status, 1) != 1) break;
    }
    return EXIT_SUCCESS;
}
