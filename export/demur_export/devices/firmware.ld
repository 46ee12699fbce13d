/* Flash at 0 and RAM at 0x20000000, as on both emulated boards. */
MEMORY {
    flash (rx) : ORIGIN = 0, LENGTH = 4M
    ram (rwx) : ORIGIN = 0x20000000, LENGTH = 4M
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    /* The emulator loads this where it runs, so there is nothing to copy. */
    .data : { *(.data*) } > ram
    .bss : { *(.bss*) *(COMMON) . = ALIGN(8); } > ram
    stack_limit = .;
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
