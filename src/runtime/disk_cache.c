#include "runtime/disk_cache.h"

#include <nettle/sha2.h>
#include <time.h>

#include "base/alloc.h"
#include "runtime/cache_files.h"
#include "runtime/cache_store.h"

#define FORMAT "keel prompt cache 1"

enum {
    SAMPLE_TOKENS = 3,
    LEAST_GAP = 8 * PAGE_TOKENS, /* that a snapshot between messages must save, to be written */
};

/* A state of the graph, in which each page or slot has `bytes`. */
typedef struct {
    pool_kind pool;
    device *dev;
    device_memory memory;
    size_t bytes;
} cache_part;

typedef struct {
    uint64_t restarts; /* of the sequence, when this began */
    size_t pages;      /* that have been seen to */
    cache_key key;     /* of the last of them */
    int64_t time;
    bool is_kept;
} sequence_progress;

struct disk_cache {
    disk_cache_options options;
    kv_cache *kv;
    cache_files files;
    cache_key model_key;
    cache_part *parts;
    size_t part_count;
    uint64_t unit_bytes[POOL_RECURRENT + 1]; /* of a page or slot, in all parts */
    void *staging;
    sequence_progress *sequences;
    cache_key *keys; /* of each page of the prompt that is being restored */
    bool stopped_writing;
};

static cache_key key_after(const cache_key *before, const void *data, size_t size) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof before->bytes, before->bytes);
    sha256_update(&hash, size, data);
    cache_key key;
    sha256_digest(&hash, sizeof key.bytes, key.bytes);
    return key;
}

static bool find_scope_key(const disk_cache *c, size_t sequence, cache_key *key) {
    uint32_t scope = c->kv->sequences[sequence].scope;
    slice secret = slice_of("");
    if (scope && c->options.key_of) secret = c->options.key_of(c->options.user, scope);
    *key = key_after(&c->model_key, secret.data ? secret.data : "", secret.size);
    return !scope || secret.size;
}

/* Between devices and files */

static device_memory unit_of(const cache_part *part, int32_t unit) {
    return (device_memory){part->memory.buffer, part->memory.offset + (size_t)unit * part->bytes,
                           part->bytes};
}

static void transfer_unit(disk_cache *c, cache_file *f, pool_kind pool, int32_t unit) {
    for (const cache_part *part = c->parts; part < c->parts + c->part_count; part++) {
        if (part->pool != pool || f->status != KEEL_OK) continue;
        const backend *on = part->dev->info.backend;
        if (f->is_written)
            f->status = on->read(part->dev, unit_of(part, unit), c->staging, &f->err);
        cache_file_transfer(f, c->staging, part->bytes);
        if (!f->is_written && f->status == KEEL_OK)
            f->status = on->write(part->dev, c->staging, unit_of(part, unit), &f->err);
    }
}

static void transfer_snapshot(disk_cache *c, cache_file *f, snapshot_contents contents) {
    if (contents.slot != NO_PAGE) transfer_unit(c, f, POOL_RECURRENT, contents.slot);
    for (size_t i = 0; i < contents.window_count; i++)
        transfer_unit(c, f, POOL_WINDOW, contents.window[i]);
}

/* Saving */

static void finish_writing(disk_cache *c, cache_file *f) {
    if (cache_file_finish(f)) return;
    log_line(LOG_WARNING, "no more prompts are saved to disk: %s", f->err.cause);
    c->stopped_writing = true;
}

static bool is_worth_saving(const kv_cache *kv, const snapshot *s) {
    size_t before = s->before == NO_SNAPSHOT ? 0 : kv->snapshots.items[s->before].length;
    return s->reason >= SNAPSHOT_END ||
           (s->reason != SNAPSHOT_LATEST && s->length - before >= LEAST_GAP);
}

/* A later page is of no use without the earlier ones, so it gets an earlier time, and goes first.
 */
static void save_page(disk_cache *c, const sequence_progress *at, int32_t page) {
    int64_t time = at->time - (int64_t)at->pages;
    uint64_t start_bytes = at->pages * c->unit_bytes[POOL_FULL];
    if (start_bytes > c->options.size / 2) return;
    cache_file f;
    if (!cache_files_touch(&c->files, &at->key, CACHED_PAGE, time) && !c->stopped_writing) {
        cache_file_create(&f, &c->files, &at->key, CACHED_PAGE, c->unit_bytes[POOL_FULL]);
        transfer_unit(c, &f, POOL_FULL, page);
        finish_writing(c, &f);
        cache_files_touch(&c->files, &at->key, CACHED_PAGE, time);
    }
    int32_t index = c->kv->contents[page].snapshot;
    if (index == NO_SNAPSHOT || cache_files_touch(&c->files, &at->key, CACHED_SNAPSHOT, time))
        return;
    snapshot_contents contents = kv_snapshot_contents(c->kv, index);
    uint64_t size =
        c->unit_bytes[POOL_RECURRENT] + contents.window_count * c->unit_bytes[POOL_WINDOW];
    if (c->stopped_writing || size > c->options.size / 3 ||
        !is_worth_saving(c->kv, &c->kv->snapshots.items[index]))
        return;
    cache_file_create(&f, &c->files, &at->key, CACHED_SNAPSHOT, size);
    transfer_snapshot(c, &f, contents);
    finish_writing(c, &f);
    cache_files_touch(&c->files, &at->key, CACHED_SNAPSHOT, time);
}

static void save(void *self, size_t sequence) {
    disk_cache *c = self;
    const kv_sequence *s = &c->kv->sequences[sequence];
    sequence_progress *at = &c->sequences[sequence];
    if (at->restarts != s->restarts) {
        *at = (sequence_progress){.restarts = s->restarts, .time = time(NULL)};
        at->is_kept = find_scope_key(c, sequence, &at->key);
    }
    at->is_kept &= s->has_ids;
    while (at->is_kept && at->pages < s->length / PAGE_TOKENS) {
        int32_t page = kv_slot(c->kv, POOL_FULL, sequence, at->pages++ * PAGE_TOKENS) / PAGE_TOKENS;
        at->key = key_after(&at->key, c->kv->contents[page].tokens, sizeof(token_id[PAGE_TOKENS]));
        save_page(c, at, page);
    }
}

/* Restoring */

static bool finish_reading(cache_file *f) {
    if (cache_file_finish(f)) return true;
    log_line(LOG_WARNING, "part of a cached prompt is computed again: %s", f->err.cause);
    return false;
}

static bool read_page(void *self, size_t index, int32_t page) {
    disk_cache *c = self;
    cache_file f;
    cache_file_open(&f, &c->files, &c->keys[index], CACHED_PAGE);
    transfer_unit(c, &f, POOL_FULL, page);
    return finish_reading(&f);
}

static bool read_snapshot(void *self, size_t index, snapshot_contents contents) {
    disk_cache *c = self;
    cache_file f;
    cache_file_open(&f, &c->files, &c->keys[index], CACHED_SNAPSHOT);
    transfer_snapshot(c, &f, contents);
    return finish_reading(&f);
}

static void restore(void *self, size_t sequence, const token_id *tokens, size_t count) {
    disk_cache *c = self;
    kv_cache *kv = c->kv;
    size_t held = kv->sequences[sequence].length / PAGE_TOKENS, found = 0, usable = held;
    bool needs_snapshot = kv->is_recurrent || kv->pool_count > 1;
    cache_key key;
    if (!find_scope_key(c, sequence, &key)) return;
    for (size_t most = MIN(count / PAGE_TOKENS, held + kv_free_pages(kv)); found < most; found++) {
        key = c->keys[found] =
            key_after(&key, tokens + found * PAGE_TOKENS, sizeof(token_id[PAGE_TOKENS]));
        if (found < held) continue;
        if (!cache_files_have(&c->files, &key, CACHED_PAGE)) break;
        if (!needs_snapshot ||
            (kv->snapshots.count && cache_files_have(&c->files, &key, CACHED_SNAPSHOT)))
            usable = found + 1;
    }
    if (usable > held) {
        kv_clear(kv, sequence);
        kv_import(kv, sequence, tokens, usable,
                  &(kv_source){read_page, needs_snapshot ? read_snapshot : NULL, c});
        kv_reuse(kv, sequence, tokens, count);
    }
    if (found * PAGE_TOKENS > kv->sequences[sequence].length)
        kv_mark(kv, sequence, found * PAGE_TOKENS, SNAPSHOT_PARTING);
}

/* Opening */

static keel_status list_parts(disk_cache *c, const cache_view *view, keel_error *err) {
    const graph *g = view->pass->graph;
    c->parts = NEW_ARRAY(cache_part, g->node_count);
    size_t largest = 0;
    for (size_t i = 0; c->parts && i < g->node_count; i++) {
        value_id id;
        pool_kind pool;
        if (!cache_written_by(view->pass, &g->nodes[i], &id, &pool)) continue;
        const placement *where = &view->states->where;
        size_t bytes = g->values[id].stride * (pool == POOL_RECURRENT ? 1 : PAGE_TOKENS);
        c->parts[c->part_count++] = (cache_part){pool, where->devices[place_of(where, id)],
                                                 view->states->memory[id], bytes};
        c->unit_bytes[pool] += bytes;
        largest = MAX(largest, bytes);
    }
    c->staging = mem_alloc(largest, 1);
    c->sequences = NEW_ARRAY(sequence_progress, c->kv->sequence_count);
    c->keys = NEW_ARRAY(cache_key, c->kv->table_pages);
    return c->parts && c->staging && c->sequences && c->keys ? KEEL_OK
                                                             : FAIL_MEMORY(err, "the prompt cache");
}

static void add_to_key(disk_cache *c, const void *data, size_t size) {
    c->model_key = key_after(&c->model_key, data, size);
}

/* What a few tokens leave in the cache stands for every setting that bears on its bytes: the types,
 * the rotations, the devices' layouts and their kernels. */
static keel_status make_model_key(disk_cache *c, engine *e, const model *m, keel_error *err) {
    add_to_key(c, FORMAT, sizeof FORMAT);
    add_to_key(c, keel_version(), strlen(keel_version()));
    add_to_key(c, &(uint64_t){model_stamp(m)}, sizeof(uint64_t));
    const engine_limits *limits = engine_describe(e);
    token_id tokens[SAMPLE_TOKENS];
    for (size_t i = 0; i < SAMPLE_TOKENS; i++) tokens[i] = (token_id)(limits->vocab_size / (i + 2));
    /* One at a time, so that the batch size and the drafts make no difference. */
    for (size_t i = 0; i < MIN(SAMPLE_TOKENS, limits->context); i++)
        TRY(engine_step(e, &(engine_chunk){.tokens = tokens + i, .count = 1, .outputs = 1}, 1,
                        err));
    add_to_key(c, engine_logits(e, 0), limits->vocab_size * sizeof(float));
    for (const cache_part *part = c->parts; part < c->parts + c->part_count; part++) {
        int32_t unit = part->pool == POOL_RECURRENT
                           ? c->kv->states.sequences[0].slot
                           : kv_slot(c->kv, part->pool, 0, 0) / PAGE_TOKENS;
        TRY(part->dev->info.backend->read(part->dev, unit_of(part, unit), c->staging, err));
        add_to_key(c, c->staging, part->bytes);
    }
    engine_clear(e, 0);
    return KEEL_OK;
}

static keel_status prepare(disk_cache *c, engine *e, keel_error *err) {
    cache_view view = engine_cache(e);
    c->kv = view.kv;
    TRY(cache_files_open(&c->files, c->options.folder, c->options.size, err));
    TRY(list_parts(c, &view, err));
    TRY(make_model_key(c, e, view.m, err));
    for (size_t i = 0; i < c->kv->sequence_count; i++) c->sequences[i].restarts = UINT64_MAX;
    engine_set_store(e, (cache_store){restore, save, c});
    return KEEL_OK;
}

keel_status disk_cache_open(engine *e, const disk_cache_options *options, disk_cache **opened,
                            keel_error *err) {
    disk_cache *c = *opened = NEW(disk_cache);
    if (!c) return FAIL_MEMORY(err, "the prompt cache");
    c->options = *options;
    keel_status status = prepare(c, e, err);
    if (status == KEEL_OK) return status;
    disk_cache_close(c);
    *opened = NULL;
    return status;
}

void disk_cache_close(disk_cache *cache) {
    if (!cache) return;
    cache_files_close(&cache->files);
    mem_free(cache->parts);
    mem_free(cache->staging);
    mem_free(cache->sequences);
    mem_free(cache->keys);
    mem_free(cache);
}
