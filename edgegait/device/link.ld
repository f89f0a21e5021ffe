/* Far more memory than any chip has, so that a model that is too big gets its sizes and not a linker error. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00010000, LENGTH = 511M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 511M
}
SECTIONS {
  .text : { *(.text .text.*) } > FLASH
  .rodata : { *(.rodata .rodata.*) } > FLASH
  .data : { *(.data .data.*) } > RAM AT > FLASH
  .bss (NOLOAD) : { *(.bss .bss.* COMMON) } > RAM
  /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
