#pragma once

#ifdef _WIN32
#define EMBED_HIDDEN
#define EMBED_START ".section .rdata, \"dr\"\n"
#define EMBED_END ".text"
#define EMBED_SHARE(name) ".globl " name "\n"
#else
#define EMBED_HIDDEN __attribute__((visibility("hidden")))
#define EMBED_START ".pushsection .rodata\n"
#define EMBED_END ".popsection"
#define EMBED_SHARE(name) ".globl " name "\n.hidden " name "\n"
#endif

/* Declares `name` as a file's bytes, and `name`_end as the NUL after them. */
#define EMBED(name, path)                                                         \
    extern const char name[] EMBED_HIDDEN, name##_end[] EMBED_HIDDEN;             \
    __asm__(EMBED_START EMBED_SHARE(#name) #name ": .incbin \"" path "\"\n" #name \
                                                 "_end: .byte 0\n" EMBED_END);
