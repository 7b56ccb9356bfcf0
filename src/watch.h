/* Lets the caller of a long run stop it between two tasks, as Ctrl-C must. */
#ifndef BX_WATCH_H
#define BX_WATCH_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    BX_NANOSECONDS_PER_POLL = 50000000
};

typedef struct {
    int (*wants_stop)(void);
    pthread_t caller;
    int64_t next_poll;
    atomic_bool stopped;
} bx_watch;

/* Any thread may ask. Only the caller polls, and never in a short run. */
static inline bool bx_is_stopped(bx_watch *watch) {
    if (!watch->stopped && pthread_equal(pthread_self(), watch->caller)) {
        struct timespec clock;
        clock_gettime(CLOCK_MONOTONIC, &clock);
        int64_t now = (int64_t)clock.tv_sec * 1000000000 + clock.tv_nsec;
        if (now >= watch->next_poll) {
            if (watch->next_poll != 0 && watch->wants_stop())
                watch->stopped = true;
            watch->next_poll = now + BX_NANOSECONDS_PER_POLL;
        }
    }
    return watch->stopped;
}

#endif
