/* A program that links keel may have chosen a locale in which printf writes 0,5. */
#pragma once

typedef struct {
    void *before, *plain;
} saved_locale;

/* Puts this thread, alone, in the C locale until it leaves. */
saved_locale c_locale_enter(void);
void c_locale_leave(saved_locale saved);
