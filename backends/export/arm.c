/* Whether this CPU has an optional feature. On other systems, define TDSL_CPU_HAS as 1 if it has them all. */
#if defined(TDSL_CPU_HAS)
#define TDSL_ARM_HAS(hwcap, hwcap2, name) TDSL_CPU_HAS
#elif defined(__linux__)
#include <sys/auxv.h>
#define TDSL_ARM_HAS(hwcap, hwcap2, name) (!(~getauxval(AT_HWCAP) & (hwcap)) && !(~getauxval(AT_HWCAP2) & (hwcap2)))
#elif defined(__APPLE__)
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
static int tdsl_sysctl(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}
#define TDSL_ARM_HAS(hwcap, hwcap2, name) tdsl_sysctl(name)
#else
#define TDSL_ARM_HAS(hwcap, hwcap2, name) 0
#endif
