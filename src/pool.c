#define _POSIX_C_SOURCE 200809L
#include "pool.h"
#include "program.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Layers follow each other within microseconds, so an idle thread polls before it sleeps. */
enum {
    POLLS_BEFORE_YIELD = 10000,
    POLLS_BEFORE_SLEEP = 10500,
};

/* Each worker starts on its own run of tasks, which from layer to layer keeps it on the rows that it wrote.
 * Then it takes what is left of the others', so a helper that is not scheduled delays nobody. */
static struct pool {
    pthread_mutex_t owner, sleep_lock;
    pthread_cond_t wake;
    int helpers;
    uint64_t jobs;
    _Alignas(64) _Atomic uint64_t open_job; /* its number, or 0 */
    bx_task run;
    void *context;
    int workers;
    _Alignas(64) atomic_int seated;
    _Alignas(64) atomic_int sleepers;
    struct {
        _Alignas(64) _Atomic int64_t next;
        int64_t end;
    } runs[BX_MAX_THREADS];
} pool;

static void reset_pool(void) {
    pool = (struct pool){.owner = PTHREAD_MUTEX_INITIALIZER,
                         .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
                         .wake = PTHREAD_COND_INITIALIZER};
}

static void create_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

static void work(int worker) {
    for (int step = 0; step < pool.workers; step++) {
        const int owner = (worker + step) % pool.workers;
        const int64_t end = pool.runs[owner].end;
        for (int64_t task; pool.runs[owner].next < end && (task = pool.runs[owner].next++) < end;)
            pool.run(pool.context, worker, task);
    }
}

static uint64_t wait_for_job(uint64_t done) {
    uint64_t job;
    for (int poll = 0; poll < POLLS_BEFORE_SLEEP; poll++) {
        if ((job = pool.open_job) > done)
            return job;
        if (poll >= POLLS_BEFORE_YIELD)
            sched_yield();
    }
    pthread_mutex_lock(&pool.sleep_lock);
    pool.sleepers++;
    /* Once woken it polls again, even if that job is over: the next layer is near. */
    if (pool.open_job <= done)
        pthread_cond_wait(&pool.wake, &pool.sleep_lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.sleep_lock);
    return done;
}

static void *help(void *number) {
    const int worker = (int)(intptr_t)number;
    for (uint64_t done = 0, job;; done = job) {
        if ((job = wait_for_job(done)) == done)
            continue;
        /* Seated before it looks again, so the caller cannot end the job in between. */
        pool.seated++;
        if (pool.open_job == job && worker < pool.workers)
            work(worker);
        pool.seated--;
    }
    return NULL;
}

static bool acquire_pool(int helpers) {
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_pool);
    if (pthread_mutex_trylock(&pool.owner) != 0)
        return false;
    for (pthread_t thread; pool.helpers < helpers &&
                           pthread_create(&thread, NULL, help, (void *)(intptr_t)(pool.helpers + 1)) == 0;) {
        pthread_detach(thread);
        pool.helpers++;
    }
    return true;
}

void bx_run_tasks(int threads, int64_t tasks, bx_task run, void *context) {
    int helpers = (int)(tasks < threads ? tasks : threads) - 1;
    if (helpers < 1 || !acquire_pool(helpers)) {
        for (int64_t task = 0; task < tasks; task++)
            run(context, 0, task);
        return;
    }
    pool.run = run;
    pool.context = context;
    pool.workers = helpers + 1;
    for (int worker = 0; worker <= helpers; worker++) {
        atomic_store_explicit(&pool.runs[worker].next, tasks * worker / pool.workers, memory_order_relaxed);
        pool.runs[worker].end = tasks * (worker + 1) / pool.workers;
    }
    pool.open_job = ++pool.jobs;
    if (pool.sleepers > 0) {
        pthread_mutex_lock(&pool.sleep_lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.sleep_lock);
    }
    work(0);
    pool.open_job = 0;
    for (int64_t poll = 0; pool.seated > 0; poll++)
        if (poll >= POLLS_BEFORE_YIELD)
            sched_yield();
    pthread_mutex_unlock(&pool.owner);
}
