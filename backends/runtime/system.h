/* All that the runtime asks of the operating system. */
#include <stdint.h>
#include <stdlib.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <windows.h>

#include <malloc.h>

/* The linker needs `dllimport` to reach these, and the headers lack it. */
__declspec(dllimport) void WINAPI RtlAcquireSRWLockExclusive(SRWLOCK *), RtlReleaseSRWLockExclusive(SRWLOCK *);
__declspec(dllimport) BOOL WINAPI K32EnumProcessModules(HANDLE, HMODULE *, DWORD, DWORD *);

typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
typedef DWORD thread_key;
#define NEW_MUTEX SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT

static inline void lock(mutex *m) { RtlAcquireSRWLockExclusive(m); }
static inline void unlock(mutex *m) { RtlReleaseSRWLockExclusive(m); }
static inline void await(condition *c, mutex *m) { SleepConditionVariableSRW(c, m, INFINITE, 0); }
static inline void wake_one(condition *c) { WakeConditionVariable(c); }
static inline void yield_cpu(void) { SwitchToThread(); }

static inline int start_thread(void *(*run)(void *)) {
    HANDLE thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, NULL, 0, NULL);
    return thread && CloseHandle(thread);
}

static inline int64_t now(void) {
    LARGE_INTEGER ticks, each_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&each_second);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)each_second.QuadPart);
}

/* The system counts a thread's own time only in steps of 16 ms. */
static inline int64_t thread_time(void) { return now(); }

static inline void *allocate(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
static inline void release(void *block) { _aligned_free(block); }
static inline void create_key(thread_key *key) { *key = FlsAlloc(release); }
static inline void *thread_block(thread_key key) { return FlsGetValue(key); }
static inline void set_thread_block(thread_key key, void *block) { FlsSetValue(key, block); }

static inline void stay_loaded(void *inside) {
    HMODULE module;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, inside, &module);
}

static inline void *find_symbol(const char *name) {
    HMODULE modules[1024];
    DWORD bytes = 0;
    void *found = NULL;
    K32EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes);
    for (size_t k = 0; !found && k < 1024 && k * sizeof *modules < bytes; k++)
        found = (void *)GetProcAddress(modules[k], name);
    return found;
}

#else
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
typedef pthread_key_t thread_key;
#define NEW_MUTEX PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

static inline void lock(mutex *m) { pthread_mutex_lock(m); }
static inline void unlock(mutex *m) { pthread_mutex_unlock(m); }
static inline void await(condition *c, mutex *m) { pthread_cond_wait(c, m); }
static inline void wake_one(condition *c) { pthread_cond_signal(c); }
static inline void yield_cpu(void) { sched_yield(); }

/* With every signal blocked, so that signals go on reaching the program's own threads. */
static inline int start_thread(void *(*run)(void *)) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int started = pthread_create(&thread, NULL, run, NULL) == 0;
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static inline int64_t nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline int64_t now(void) { return nanoseconds(CLOCK_MONOTONIC); }
static inline int64_t thread_time(void) { return nanoseconds(CLOCK_THREAD_CPUTIME_ID); }

static inline void *allocate(size_t alignment, size_t bytes) { return aligned_alloc(alignment, bytes); }
static inline void release(void *block) { free(block); }
static inline void create_key(thread_key *key) { pthread_key_create(key, release); }
static inline void *thread_block(thread_key key) { return pthread_getspecific(key); }
static inline void set_thread_block(thread_key key, void *block) { pthread_setspecific(key, block); }

static inline void stay_loaded(void *inside) {
    Dl_info library;
    if (dladdr(inside, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
}

static inline void *find_symbol(const char *name) { return dlsym(RTLD_DEFAULT, name); }
#endif
