/* Chooses the instruction set, and spreads a program over stimuli and threads. */
#define _DARWIN_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#include "pool.h"
#include "program.h"
#include "watch.h"

#include <stddef.h>

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static int has_neon_dot(void) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, NULL, 0) == 0 && present;
}
#define BX_NEON_DOT
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static int has_neon_dot(void) {
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}
#define BX_NEON_DOT
#endif

extern const bx_path bx_path_portable, bx_path_avx2, bx_path_avx512_vnni, bx_path_neon_dot;

const bx_path *bx_available_path(int index) {
    const bx_path *paths[3] = {&bx_path_portable};
    int count = 1;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        paths[count++] = &bx_path_avx2;
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        paths[count++] = &bx_path_avx512_vnni;
#elif defined(BX_NEON_DOT)
    if (has_neon_dot())
        paths[count++] = &bx_path_neon_dot;
#endif
    return index < count ? paths[index] : NULL;
}

typedef struct {
    const bx_program *program;
    char *const *slots;
    char *workspace;
    const bx_primitive *primitive;
    bx_watch *watch;
} job;

/* A worker's share is its scratch, its arena, then its table of slots. */
int64_t bx_worker_size(const bx_program *program) {
    return program->scratch_size + program->arena_size + (program->slot_count + 7) / 8 * 64;
}

static void run_primitive_task(void *context, int worker, int64_t task) {
    const job *work = context;
    if (work->watch->stopped || (work->primitive->worth_threads && bx_is_stopped(work->watch)))
        return;
    bx_kernel kernel = work->program->path->kernels[work->primitive->kind];
    char *scratch = work->workspace + worker * bx_worker_size(work->program);
    kernel((const void *)work->primitive->description, work->slots, scratch, task);
}

static void run_stimulus(const job *all, int worker, int64_t stimulus, int threads) {
    const bx_program *program = all->program;
    char *share = all->workspace + worker * bx_worker_size(program);
    char **slots = (char **)(share + program->scratch_size + program->arena_size);
    for (int64_t slot = BX_SLOT_COUNTERS; slot < program->slot_count; slot++)
        slots[slot] =
            (char *)((uintptr_t)all->slots[slot] + (uintptr_t)(stimulus * program->slot_strides[slot]));
    slots[BX_SLOT_CONSTANTS] = NULL;
    slots[BX_SLOT_ARENA] = share + program->scratch_size;

    job work = {program, slots, share, program->primitives, all->watch};
    for (int64_t index = 0; index < program->primitive_count; index++) {
        work.primitive = &program->primitives[index];
        if (threads > 1 && work.primitive->worth_threads)
            bx_run_tasks(threads, work.primitive->tasks, run_primitive_task, &work);
        else
            for (int64_t task = 0; task < work.primitive->tasks; task++)
                run_primitive_task(&work, 0, task);
    }
}

static void run_stimulus_task(void *context, int worker, int64_t stimulus) {
    run_stimulus(context, worker, stimulus, 1);
}

int bx_run(const bx_program *program, char *const *slots, int64_t stimuli, int threads, char *workspace,
           int (*wants_stop)(void)) {
    bx_watch watch = {.wants_stop = wants_stop, .caller = pthread_self()};
    job all = {program, slots, workspace, NULL, &watch};
    /* Whole stimuli are the cheapest thing to share; what does not divide is shared layer by layer. */
    int64_t whole = threads > 1 ? stimuli - stimuli % threads : 0;
    if (whole > 0)
        bx_run_tasks(threads, whole, run_stimulus_task, &all);
    for (int64_t stimulus = whole; stimulus < stimuli; stimulus++)
        run_stimulus(&all, 0, stimulus, threads);
    return watch.stopped ? -1 : 0;
}
