#include <errno.h>
#include <iconv.h>

#include "os/windows/wide.h"

struct utf16_reader {
    bool has_started, is_big_endian;
};

iconv_t iconv_open(const char *to, const char *from) {
    (void)to, (void)from;
    iconv_t reader = calloc(1, sizeof *reader);
    return reader ? reader : (iconv_t)-1;
}

size_t iconv(iconv_t reader, char **in, size_t *in_left, char **out, size_t *out_left) {
    for (size_t taken; *in_left; *in += taken, *in_left -= taken) {
        wchar_t units[2] = {0};
        memcpy(units, *in, MIN(*in_left, sizeof units));
        if (!reader->has_started) reader->is_big_endian = units[0] == 0xfffe;
        for (size_t i = 0; reader->is_big_endian && i < 2; i++)
            units[i] = __builtin_bswap16(units[i]);
        taken = IS_HIGH_SURROGATE(units[0]) ? 4 : 2;
        errno = *out_left < 4 ? E2BIG : EILSEQ;
        if (*out_left < 4 || taken > *in_left) return (size_t)-1;
        int made = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units, (int)taken / 2, *out,
                                       4, NULL, NULL);
        if (!made) return (size_t)-1;
        if (reader->has_started) *out += made, *out_left -= (size_t)made;
        reader->has_started = true;
    }
    return 0;
}

int iconv_close(iconv_t reader) {
    free(reader);
    return 0;
}
