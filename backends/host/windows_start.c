/* The two functions that a DLL needs if it is linked without a C runtime of its own. */

int DllMainCRTStartup(void *module, unsigned reason, void *reserved) { return 1; }

/* A stack grows only a page at a time, so this touches each page of a new frame of %rax bytes. */
#ifdef __x86_64__
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "    push %rax\n"
        "    push %rcx\n"
        "    mov %rsp, %rcx\n"
        "1:  sub $4096, %rcx\n"
        "    testb $0, (%rcx)\n"
        "    sub $4096, %rax\n"
        "    jg 1b\n"
        "    pop %rcx\n"
        "    pop %rax\n"
        "    ret\n");
#endif
