/* Arm's MPS2 board with a Cortex-M4 (AN386). */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
stack_top = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
    .text : { LONG(stack_top) KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .bss : { bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; } > RAM
}
