/* The firmware runs from the CPU's own RAM. What the TPU must reach goes to the main memory. */
ENTRY(start)
MEMORY {
    own : ORIGIN = 0x10000000, LENGTH = 1M
    main : ORIGIN = 0x40000000, LENGTH = 2M
}
SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.*) . = ALIGN(4); } > own
    .image : { copied_start = .; *(.rodata.image) . = ALIGN(4); copied_end = .; } > main AT > own
    .data : { *(.rodata .rodata.* .srodata .srodata.* .data .data.* .sdata .sdata.*) } > own
    .arena (NOLOAD) : { *(.bss.arena) free_memory = ALIGN(4096); } > main
    .bss (NOLOAD) : ALIGN(4) { zeroed_start = .; *(.sbss .sbss.* .bss .bss.*) . = ALIGN(4); zeroed_end = .; } > own
    copied_from = LOADADDR(.image);
    stack_top = ORIGIN(own) + LENGTH(own);
    /DISCARD/ : { *(.eh_frame .comment) }
}
