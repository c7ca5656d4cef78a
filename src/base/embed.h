#pragma once

/* Declares `name` as a file's bytes, and `name`_end as the NUL after them. */
#define EMBED(name, path)                                                             \
    extern const char name[] __attribute__((visibility("hidden")));                   \
    extern const char name##_end[] __attribute__((visibility("hidden")));             \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" #name "_end:\n" \
            ".byte 0\n.popsection");
