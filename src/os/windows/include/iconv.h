/* Windows has no iconv. This one does all that keel asks: UTF-16, after its mark, to UTF-8. */
#pragma once

#include <stddef.h>

typedef struct utf16_reader *iconv_t;

iconv_t iconv_open(const char *to, const char *from);
size_t iconv(iconv_t reader, char **in, size_t *in_left, char **out, size_t *out_left);
int iconv_close(iconv_t reader);
