#include "model/contents.h"
#include "os/stamps.h"

/* The keys are read from memory, where the user may have changed them. */
static uint64_t stamp_gguf(uint64_t stamp, const gguf_file *file) {
    for (size_t i = 0; i < gguf_shard_count(file); i++)
        stamp = stamp_file(stamp, gguf_shard_path(file, i));
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        stamp = stamp_bytes(stamp, value->key.data, value->key.size);
        stamp = stamp_bytes(stamp, &value->kind, sizeof value->kind);
        stamp = stamp_bytes(stamp, value->data, value->bytes);
    }
    return stamp;
}

uint64_t model_stamp(const model *m) {
    uint64_t stamp = stamp_gguf(0, m->file);
    if (m->mtp_source) stamp = stamp_gguf(stamp, m->mtp_source->file);
    for (const adapter *each = m->adapters; each < m->adapters + m->adapter_count; each++)
        stamp = stamp_bytes(stamp_gguf(stamp, each->file), &each->scale, sizeof each->scale);
    return stamp;
}
