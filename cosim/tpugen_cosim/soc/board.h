/* What any firmware of this system has. `system.h` gives its addresses. */
#include <stdint.h>

#include "system.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

extern uint8_t free_memory[];

/* The firmware's own. It gets a request's lowest byte, and gives the answer. */
uint32_t serve(uint32_t command, uint32_t first, uint32_t second);
void handle_interrupt(void);

static inline uint32_t now(void) { return REGISTER(SYSTEM_MAILBOX_CYCLES); }

/* VexRiscv's data cache writes through, so this loses nothing. */
static inline void invalidate_cache(void) { __asm__ volatile(".word 0x500F" ::: "memory"); }
