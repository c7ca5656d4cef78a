/* Changes what an open file says, in memory only. Do it before anything keeps a gguf_value of the
 * file. The first failure sticks: edit freely, then call gguf_edits_finish. */
#pragma once

#include "gguf/gguf.h"

/* Each adds the key, or replaces its value. */
void gguf_set_u32(gguf_file *file, const char *key, uint32_t value);
void gguf_set_f32(gguf_file *file, const char *key, float value);
void gguf_set_string(gguf_file *file, const char *key, slice value);

/* `value` points to the C type that suits `kind`, which is no string. */
void gguf_set_number(gguf_file *file, const char *key, gguf_kind kind, const void *value);

/* The rest do nothing if there is no such key or tensor. */

void gguf_drop_key(gguf_file *file, const char *key);

/* In every key that starts with `from`. Where the new name is taken, the old key is dropped. */
void gguf_rename_keys(gguf_file *file, const char *from, const char *to);

void gguf_shorten_array(gguf_file *file, const char *key, size_t count);

/* In every tensor whose name, after any "blk.N.", is `from`; unless the new name is taken. */
void gguf_rename_tensors(gguf_file *file, const char *from, const char *to);

keel_status gguf_edits_finish(const gguf_file *file, keel_error *err);
