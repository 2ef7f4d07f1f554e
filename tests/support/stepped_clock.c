// Preloaded, it steps the system clock by STEP_SECONDS two seconds after it is first read.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static time_t first;
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME) {
        first = first ? first : now->tv_sec;
        now->tv_sec += now->tv_sec >= first + 2 ? atol(getenv("STEP_SECONDS")) : 0;
    }
    return failed;
}
