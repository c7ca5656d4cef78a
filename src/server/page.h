/* The pages' files, which are built into the binary. They hold no secret, and a browser asks
 * for them with no API key. */
#pragma once

#include "base/strings.h"

/* The value of the Content-Security-Policy header, to be sent with each file. */
#define PAGE_SECURITY_POLICY                                                            \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "   \
    "font-src 'self'; media-src blob:; "                                                \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'"

typedef struct {
    const char *content_type;
    slice body; /* static */
} page_file;

/* The file at a URL's path, such as "/chat.js". False if there is none. */
bool page_find(const char *path, page_file *file);
