#include "model/contents.h"
#include "os/file.h"
#include "os/stamps.h"

enum { SAMPLE_BYTES = 512 };

/* The keys are read from memory, where the user may have changed them. */
static uint64_t stamp_keys(uint64_t stamp, const gguf_file *file) {
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        stamp = stamp_bytes(stamp, value->key.data, value->key.size);
        stamp = stamp_bytes(stamp, &value->kind, sizeof value->kind);
        stamp = stamp_bytes(stamp, value->data, value->bytes);
    }
    return stamp;
}

static uint64_t stamp_gguf(uint64_t stamp, const gguf_file *file) {
    for (size_t i = 0; i < gguf_shard_count(file); i++)
        stamp = stamp_file(stamp, gguf_shard_path(file, i));
    return stamp_keys(stamp, file);
}

static uint64_t stamp_samples(uint64_t stamp, const gguf_file *file) {
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        stamp = stamp_bytes(stamp, tensor->name.data, tensor->name.size);
        stamp = stamp_bytes(stamp, &tensor->type, sizeof tensor->type);
        stamp = stamp_bytes(stamp, tensor->dims, sizeof tensor->dims);
        size_t size = MIN(tensor->bytes, SAMPLE_BYTES);
        const uint8_t *middle = tensor->data + (tensor->bytes - size) / 2;
        stamp = stamp_bytes(stamp, middle, size);
        file_map_done_with(middle, size);
    }
    return stamp_keys(stamp, file);
}

uint64_t model_fingerprint(const model *m) {
    uint64_t stamp = stamp_samples(0, m->file);
    for (const adapter *each = m->adapters; each < m->adapters + m->adapter_count; each++)
        stamp = stamp_bytes(stamp_samples(stamp, each->file), &each->scale, sizeof each->scale);
    return stamp;
}

uint64_t model_stamp(const model *m) {
    uint64_t stamp = stamp_gguf(0, m->file);
    if (m->mtp_source) stamp = stamp_gguf(stamp, m->mtp_source->file);
    for (const adapter *each = m->adapters; each < m->adapters + m->adapter_count; each++)
        stamp = stamp_bytes(stamp_gguf(stamp, each->file), &each->scale, sizeof each->scale);
    return stamp;
}
