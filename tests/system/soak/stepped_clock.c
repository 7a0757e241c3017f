/* For LD_PRELOAD: moves one process's wall clock by the seconds in the file $CLOCK_STEP_FILE.
   The boot clock follows a step forwards, which is all that a process sees of a suspend. */

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long step(void) {
    char text[32] = {0};
    int file = open(getenv("CLOCK_STEP_FILE"), O_RDONLY | O_CLOEXEC);
    long length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? atol(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && (clock == CLOCK_REALTIME || (clock == CLOCK_BOOTTIME && step() > 0)))
        now->tv_sec += step();
    return result;
}
