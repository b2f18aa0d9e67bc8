/* Preloaded into Python, this brings about faults in its real system calls.
 *
 * FAULT_KILL_AT=N    SIGKILL in the Nth call that changes a file, after half of a write
 * FAULT_KILL_IN_RENAME  SIGKILL just before a file is renamed
 * FAULT_KILL_AT_NAME=N  SIGKILL just before it renames or removes its Nth file
 * FAULT_QUOTA=FOLDER every write to a file there is over the quota
 * FAULT_CLOCK=FILE   the date is off by the number of seconds in that file
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static long calls_left, names_left;

static void spare_child(void) { names_left = 0; }

/* The workload and the helpers are spared. */
__attribute__((constructor)) static void begin(void) {
    const char *calls = getenv("FAULT_KILL_AT"), *names = getenv("FAULT_KILL_AT_NAME");
    char program[4096] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) <= 0 ||
        !strstr(strrchr(program, '/'), "python"))
        return;
    calls_left = calls ? atol(calls) : 0;
    names_left = names ? atol(names) : 0;
    pthread_atfork(NULL, NULL, spare_child);
}

static int runs_out(long *left) { return *left && __sync_sub_and_fetch(left, 1) == 0; }

static int is_fatal(void) { return runs_out(&calls_left); }

static int is_file(int descriptor) {
    struct stat info, proc;
    return fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) &&
           !(stat("/proc", &proc) == 0 && proc.st_dev == info.st_dev);
}

static int is_over_quota(int descriptor) {
    const char *folder = getenv("FAULT_QUOTA");
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!folder || readlink(link, path, sizeof path - 1) < 0 || strstr(path, folder) != path)
        return 0;
    errno = EDQUOT;
    return 1;
}

ssize_t write(int descriptor, const void *data, size_t size) {
    if (is_file(descriptor) && is_fatal() && REAL(write)(descriptor, data, size / 2) >= 0)
        kill(getpid(), SIGKILL);
    return is_over_quota(descriptor) ? -1 : REAL(write)(descriptor, data, size);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t place) {
    if (is_fatal() && REAL(pwrite64)(descriptor, data, size / 2, place) >= 0)
        kill(getpid(), SIGKILL);
    return is_over_quota(descriptor) ? -1 : REAL(pwrite64)(descriptor, data, size, place);
}

int rename(const char *from, const char *to) {
    if (is_fatal() || runs_out(&names_left) || getenv("FAULT_KILL_IN_RENAME"))
        kill(getpid(), SIGKILL);
    return REAL(rename)(from, to);
}

int unlink(const char *path) {
    if (is_fatal() || runs_out(&names_left))
        kill(getpid(), SIGKILL);
    return REAL(unlink)(path);
}

static long offset_s(void) {
    const char *path = getenv("FAULT_CLOCK");
    char text[32] = "";
    int file = path ? open(path, O_RDONLY) : -1;
    if (file < 0)
        return 0;
    long seconds = read(file, text, sizeof text - 1) > 0 ? atol(text) : 0;
    close(file);
    return seconds;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    now->tv_sec += clock == CLOCK_REALTIME ? offset_s() : 0;
    return result;
}

/* Some builds of Python wait until a date, and the kernel's own has not moved. */
int sem_timedwait(sem_t *semaphore, const struct timespec *until) {
    struct timespec real = {until->tv_sec - offset_s(), until->tv_nsec};
    return REAL(sem_timedwait)(semaphore, &real);
}
