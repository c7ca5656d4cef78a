/* Reads the keys "ARCHITECTURE.suffix" of a model's file, and refuses the file if a key that would
 * change the results is left unread.
 *
 * The first failure sticks: read freely, then call keys_finish. After a failure a getter gives its
 * fallback, or else its minimum. */
#pragma once

#include "base/name_map.h"
#include "gguf/gguf.h"

typedef struct {
    const gguf_file *file;
    const char *architecture;
    keel_error *err;
    keel_status status;
    name_map read;
} key_reader;

typedef struct {
    char text[96];
} key_text;

key_text key_name(const key_reader *keys, const char *suffix);

/* NULL if it is absent, and after a failure. Like the getters, it counts as reading the key. */
const gguf_value *key_find(key_reader *keys, const char *suffix);

uint32_t key_uint(key_reader *keys, const char *suffix, uint32_t min, uint32_t max);
uint32_t key_uint_or(key_reader *keys, const char *suffix, uint32_t min, uint32_t max,
                     uint32_t fallback);
float key_float(key_reader *keys, const char *suffix, float min, float max);
float key_float_or(key_reader *keys, const char *suffix, float min, float max, float fallback);
bool key_bool_or(key_reader *keys, const char *suffix, bool fallback);
slice key_string_or(key_reader *keys, const char *suffix, const char *fallback);

/* An array of `count` integers or bools. NULL if the key is absent or is no array. */
const gguf_value *key_array(key_reader *keys, const char *suffix, size_t count);

void keys_fail(key_reader *keys, keel_status status, const char *remedy, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* For a value that does not suit the others. `rule` follows "but it must". */
void key_invalid(key_reader *keys, const char *suffix, size_t value, const char *rule);

/* For a value that asks for arithmetic that keel lacks. An absent key passes. */
void key_unsupported(key_reader *keys, const char *suffix);

/* Frees what the reader holds. */
keel_status keys_finish(key_reader *keys);
