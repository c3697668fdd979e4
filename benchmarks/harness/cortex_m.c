/* main.c for a bare Cortex-M, which reaches the host's files by semihosting. It also writes the
 * bytes of stack that it has used to the file "stack". */
#include "model.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, FINISHED = 0x20026, FAILED = 0x20023 };
enum { UNTOUCHED = 0x5AC3A53C, STACK_WORDS = 4096 };

extern uint32_t bss_start[], bss_end[], stack_top[];
static uint8_t sample[MODEL_INPUT_BYTES];
static int32_t answer[MODEL_CLASSES + 1];

static int call_host(int operation, uintptr_t argument)
{
    register int r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int call_with(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    uintptr_t arguments[] = {first, second, third};
    return call_host(operation, (uintptr_t)arguments);
}

#define OPEN_FILE(name, mode) call_with(OPEN, (uintptr_t)name, mode, sizeof name - 1)

void reset(void)
{
    for (uint32_t *word = bss_start; word < bss_end; word++)
        *word = 0;
    volatile uint32_t *bottom = (uint32_t *)((uintptr_t)stack_top - 4 * STACK_WORDS), *in_use;
    __asm__ volatile("mov %0, sp" : "=r"(in_use));
    for (volatile uint32_t *word = bottom; word < in_use; word++)
        *word = UNTOUCHED;

    int samples = OPEN_FILE("samples", FOR_READING), answers = OPEN_FILE("answers", FOR_WRITING);
    while (!call_with(READ, samples, (uintptr_t)sample, sizeof sample)) {
        for (int step = 0; step < MODEL_STEPS; step++)
            model_step(sample, step, answer);
        answer[MODEL_CLASSES] = model_classify(sample);
        call_with(WRITE, answers, (uintptr_t)answer, sizeof answer);
    }

    while (*bottom == UNTOUCHED)
        bottom++;
    uint32_t used = (uintptr_t)stack_top - (uintptr_t)bottom;
    call_with(WRITE, OPEN_FILE("stack", FOR_WRITING), (uintptr_t)&used, sizeof used);
    call_host(EXIT, FINISHED);
}

static void fail(void)
{
    call_host(EXIT, FAILED);
}

/* The linker puts the stack's address before these. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fail, fail};
