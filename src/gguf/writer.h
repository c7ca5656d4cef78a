/* Writes a GGUF file of version 3 as a stream: add the keys, declare the tensors, write their data
 * in the same order, and commit. The file takes its name only then.
 *
 * The adding functions copy their arguments. A failure in one is sticky: gguf_writer_write and
 * gguf_writer_commit report it. Adding a key or a tensor twice is a failure. */
#pragma once

#include "gguf/gguf.h"

typedef struct gguf_writer gguf_writer;

/* The second is for a path that a user gave: see output_file_create. */
keel_status gguf_writer_create(const char *path, gguf_writer **writer, keel_error *err);
keel_status gguf_writer_create_output(const char *path, bool force, gguf_writer **writer,
                                      keel_error *err);

void gguf_add_u32(gguf_writer *writer, const char *key, uint32_t value);
void gguf_add_f32(gguf_writer *writer, const char *key, float value);
void gguf_add_bool(gguf_writer *writer, const char *key, bool value);
void gguf_add_string(gguf_writer *writer, const char *key, slice value);

/* `value` and `items` point to the C type that suits `kind`: slice for GGUF_STRING. */
void gguf_add_value(gguf_writer *writer, const char *key, gguf_kind kind, const void *value);
void gguf_add_array(gguf_writer *writer, const char *key, gguf_kind kind, const void *items,
                    size_t count);

/* Copies a key from a reader. It passes over general.alignment and split.*, which describe how the
 * other file was laid out. */
void gguf_copy_value(gguf_writer *writer, const gguf_value *value);

/* `dims` is innermost first, and dims[0] is a multiple of the type's block. Any type that GGUF
 * defines will do. */
void gguf_add_tensor(gguf_writer *writer, slice name, uint32_t type, int dim_count,
                     const size_t *dims);

/* The keys so far, as a file with no tensors. `path` is only for messages. */
keel_status gguf_writer_read_keys(const gguf_writer *writer, const char *path, gguf_file **file,
                                  keel_error *err);

/* The next bytes of the tensors' data, in pieces of any size. The writer adds the padding. */
keel_status gguf_writer_write(gguf_writer *writer, const void *data, size_t size, keel_error *err);

/* Each of these frees `writer`. Committing fails if data is missing. Discarding NULL does nothing.
 */
keel_status gguf_writer_commit(gguf_writer *writer, keel_error *err);
void gguf_writer_discard(gguf_writer *writer);
