/* Built for aarch64 and run by qemu: says which path it picked, then runs the planned programs that it is
 * sent. */
#define _DEFAULT_SOURCE
#include "../../src/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Only its name is needed, and compiling it would double the test's time. */
const bx_path bx_path_portable = {.name = "portable"};

typedef struct {
    int64_t constant_count, primitives, primitive_count;
    int64_t scratch_size, arena_size, slot_count, stimuli, threads;
} request;

static void *receive(void *to, int64_t size) {
    if (fread(to, 1, (size_t)size, stdin) != (size_t)size)
        exit(0);
    return to;
}

static int never(void) {
    return 0;
}

static void serve(const bx_path *path) {
    request asked;
    receive(&asked, sizeof asked);
    for (int64_t index = 0, place[2]; index < asked.constant_count; index++) {
        receive(place, sizeof place);
        receive((void *)place[0], place[1]);
    }
    int64_t strides[asked.slot_count];
    receive(strides, (int64_t)sizeof strides);
    char *slots[asked.slot_count];
    for (int64_t slot = 0; slot < asked.slot_count; slot++)
        slots[slot] = receive(malloc((size_t)(asked.stimuli * strides[slot])), asked.stimuli * strides[slot]);

    const bx_program program = {path,
                                (const bx_primitive *)asked.primitives,
                                asked.primitive_count,
                                asked.scratch_size,
                                asked.arena_size,
                                asked.slot_count,
                                strides};
    char *workspace = aligned_alloc(64, (size_t)(asked.threads * bx_worker_size(&program)));
    bx_run(&program, slots, asked.stimuli, (int)asked.threads, workspace, never);

    for (int64_t slot = 0; slot < asked.slot_count; slot++) {
        fwrite(slots[slot], 1, (size_t)(asked.stimuli * strides[slot]), stdout);
        free(slots[slot]);
    }
    free(workspace);
}

int main(void) {
    const bx_path *path = bx_available_path(bx_available_path(1) != NULL);
    printf("%s %d\n", path->name, path->byte_inputs);
    fflush(stdout);
    int64_t constants[2]; /* the address and size of the space for them */
    receive(constants, sizeof constants);
    if (mmap((void *)constants[0], (size_t)constants[1], PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != (void *)constants[0])
        return 1;
    while (fflush(stdout) == 0)
        serve(path);
}
