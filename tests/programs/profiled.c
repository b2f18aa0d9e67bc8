/* Code whose time goes to known places: profiled WAY SECONDS */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))
enum { SIZE = 1000, SIDE = 150 };
/* Reading the clock is a system call. With fewer rounds between two, it takes a share of its own. */
enum { ROUNDS = 1000000 };

static volatile long sink;
static double seconds;
float x[SIZE], y[SIZE];

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define FOR(length) \
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + (length); now(CLOCK_THREAD_CPUTIME_ID) < end;)

APART void large(double length) {
    FOR(length) for (int i = 0; i < ROUNDS; i++) sink += i; /* The hot line. */
}

APART static void small(double length) {
    FOR(length) for (int i = 0; i < ROUNDS; i++) sink ^= i;
}

APART static void scale(float factor) {
    for (int i = 0; i < SIZE; i++) y[i] = factor * y[i] + x[i] * x[i];
}

/* It moves to the last CPU, which its process may never have been on. */
static void *moved(void *unused) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(atoi(getenv("LAST_CPU")), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    small(seconds / 4);
    return unused;
}

int main(int count, char **words) {
    const char *way = words[1];
    seconds = atof(words[2]);
    if (!strcmp(way, "small")) {
        small(seconds);
    } else if (!strcmp(way, "vectors")) {
        for (long i = 0; i < SIZE; i++) x[i] = 1;
        FOR(seconds) for (int i = 0; i < 1000; i++) scale(0.5);
    } else if (!strcmp(way, "copies")) {
        char *from = calloc(2, 1 << 20);
        FOR(seconds) for (int i = 0; i < 20; i++) memcpy(from + (1 << 20), from, (1 << 20) - sink);
    } else if (!strcmp(way, "blas")) {
        static double a[SIDE * SIDE], b[SIDE * SIDE];
        int side = SIDE;
        double one = 1, zero = 0;
        dlopen("libblas.so.3", RTLD_NOW | RTLD_GLOBAL);
        void (*dgemm)() = dlsym(RTLD_DEFAULT, "dgemm_");
        for (int i = 0; i < SIDE * SIDE; i++) a[i] = 1;
        FOR(seconds) dgemm("N", "N", &side, &side, &side, &one, a, &side, a, &side, &zero, b, &side);
    } else if (!strcmp(way, "openmp")) {
        FOR(seconds) {
#pragma omp parallel for
            for (int part = 0; part < 2; part++)
                for (volatile int i = 0; i < (part ? 100 : 20000); i++) continue;
        }
    } else { /* Three quarters in `large`, and one in `small`, in one way or another. */
        large(seconds * 0.75);
        pthread_t thread;
        if (!strcmp(way, "thread")) {
            pthread_create(&thread, NULL, moved, NULL);
            pthread_join(thread, NULL);
        } else if (!strcmp(way, "forks")) {
            for (int i = 0; i < 8; i++)
                if (fork()) wait(NULL);
                else small(seconds / 32), _exit(0);
        } else if (!strcmp(way, "exec")) {
            execl(words[3], words[3], "small", words[4], NULL);
        } else if (!strcmp(way, "dlopen")) {
            void *library = dlopen(words[3], RTLD_NOW);
            ((void (*)(double))dlsym(library, "large"))(seconds / 4);
            dlclose(library);
        } else {
            small(seconds / 4);
        }
    }
}
