/* Preloaded into Python, this adds up the CPU time that all threads spend between giving up the GIL and taking it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <time.h>

/* Whether a hand-over counts as time without the GIL. It is the waking of another thread, and the wait for it. */
int leaves_out_hand_overs;

static atomic_llong total;
static __thread long long since;

static long long cpu_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void stop_counting(void) {
    if (since) total += cpu_nanoseconds() - since;
    since = 0;
}

double seconds_without_gil(void) { return total * 1e-9; }

void *PyEval_SaveThread(void) {
    static void *(*give_up)(void);
    if (!give_up) give_up = dlsym(RTLD_NEXT, __func__);
    if (leaves_out_hand_overs) since = cpu_nanoseconds();
    void *state = give_up();
    if (!leaves_out_hand_overs) since = cpu_nanoseconds();
    return state;
}

void PyEval_RestoreThread(void *state) {
    static void (*take)(void *);
    if (!take) take = dlsym(RTLD_NEXT, __func__);
    if (!leaves_out_hand_overs) stop_counting();
    take(state);
    stop_counting();
}
