/* Starts the CPU, and then serves the mailbox for good. */
#include "board.h"

#define CRASHED 0xDEAD0000u /* with the cause of the trap; machine.py knows it too */

extern uint32_t zeroed_start[], zeroed_end[], copied_start[], copied_end[], copied_from[];

__attribute__((weak)) void handle_interrupt(void) {}

static void answer(uint32_t request, uint32_t value) {
    REGISTER(SYSTEM_MAILBOX_ANSWER) = value;
    REGISTER(SYSTEM_MAILBOX_ANSWERED) = request;
}

__attribute__((interrupt("machine"), aligned(4))) static void trap(void) {
    int32_t cause;
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
    while (cause >= 0) answer(REGISTER(SYSTEM_MAILBOX_REQUEST), CRASHED | (uint32_t)cause);
    handle_interrupt();
}

__attribute__((used)) static void run(void) {
    for (uint32_t *word = zeroed_start; word < zeroed_end; word++) *word = 0;
    for (uint32_t *to = copied_start, *from = copied_from; to < copied_end;) *to++ = *from++;
    __asm__ volatile("csrw mtvec, %0" ::"r"(trap));
    for (uint32_t served = 0, request;; served = request) {
        while ((request = REGISTER(SYSTEM_MAILBOX_REQUEST)) == served) continue;
        invalidate_cache(); /* the harness has written to memory */
        answer(request, serve(request & 255, REGISTER(SYSTEM_MAILBOX_FIRST), REGISTER(SYSTEM_MAILBOX_SECOND)));
    }
}

__attribute__((naked, section(".text.start"))) void start(void) {
    __asm__("la sp, stack_top\n j run");
}
