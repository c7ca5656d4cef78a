/* A guarded device is the back end's own, but points to a table of calls that wrap the real ones.
 */
#include "device/probe/guard.h"

#include "base/alloc.h"
#include "base/log.h"
#include "os/marker.h"

typedef struct {
    backend calls;
    const backend *real;
    marker *inside;
    cache_folders cache;
} guard;

static const guard *enter(const device *dev) {
    const guard *g = (const guard *)dev->info.backend;
    marker_set(g->inside, true);
    return g;
}

static keel_status leave(const guard *g, keel_status status) {
    marker_set(g->inside, false);
    if (status == KEEL_ERROR_DEVICE) cache_forget(&g->cache.records);
    return status;
}

static void guard_free(guard *g) {
    marker_remove(g->inside);
    mem_free(g);
}

static void guarded_close(device *dev) {
    guard *g = (guard *)enter(dev);
    g->real->close(dev);
    guard_free(g);
}

static keel_status guarded_allocate(device *dev, size_t size, device_buffer **buffer,
                                    keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->allocate(dev, size, buffer, err));
}

static void guarded_release(device *dev, device_buffer *buffer) {
    const guard *g = enter(dev);
    g->real->release(dev, buffer);
    leave(g, KEEL_OK);
}

static keel_status guarded_load_weight(device *dev, const weight_source *source,
                                       weight_layout layout, device_memory to, keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->load_weight(dev, source, layout, to, err));
}

static keel_status guarded_write(device *dev, const void *from, device_memory to, keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->write(dev, from, to, err));
}

static keel_status guarded_read(device *dev, device_memory from, void *to, keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->read(dev, from, to, err));
}

static keel_status guarded_compile(device *dev, const verified_schedule *verified,
                                   device_program **program, keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->compile(dev, verified, program, err));
}

static void guarded_drop(device *dev, device_program *program) {
    const guard *g = enter(dev);
    g->real->drop(dev, program);
    leave(g, KEEL_OK);
}

/* The driver's threads go on after a submit, so the marker stays raised until the wait ends. */
static keel_status guarded_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                                  keel_error *err) {
    const guard *g = enter(dev);
    keel_status status = g->real->submit(dev, program, sizes, err);
    return status == KEEL_OK ? status : leave(g, status);
}

static keel_status guarded_wait(device *dev, keel_error *err) {
    const guard *g = enter(dev);
    return leave(g, g->real->wait(dev, err));
}

static backend wrap(backend calls) {
    calls.close = guarded_close;
    calls.allocate = guarded_allocate;
    calls.release = guarded_release;
    calls.load_weight = guarded_load_weight;
    calls.write = guarded_write;
    calls.read = guarded_read;
    calls.compile = guarded_compile;
    calls.drop = guarded_drop;
    calls.submit = guarded_submit;
    calls.wait = guarded_wait;
    return calls;
}

keel_status guard_open(const candidate *proven, const cache_folders *cache, const char *helper,
                       device **opened, keel_error *err) {
    const device_info *info = &proven->info;
    guard *g = NEW(guard);
    if (!g) return FAIL_MEMORY(err, info->name);
    *g = (guard){wrap(*info->backend), info->backend, NULL, *cache};
    char note[sizeof info->driver.library + sizeof(candidate_label) + 64];
    snprintf(note, sizeof note, "the %s driver %s, on %s", g->real->name, info->driver.library,
             label_of(proven).text);
    if (cache->markers.text[0]) g->inside = marker_create(cache->markers.text, note);
    device_options options = options_for(info, proven->variant, g->cache.kernels.text);
    options.helper = helper;
    marker_set(g->inside, true);
    keel_status status = leave(g, g->real->open(info, &options, opened, err));
    if (status != KEEL_OK) {
        guard_free(g);
        return status;
    }
    (*opened)->info.backend = &g->calls;
    (*opened)->info.wrong_ops = info->wrong_ops;
    return KEEL_OK;
}

void guard_report_deaths(const cache_folders *cache) {
    strbuf notes = {0};
    markers_collect(cache->markers.text, &notes);
    for (size_t at = 0; at < notes.size; at += strlen(notes.data + at) + 1)
        log_line(LOG_WARNING,
                 "last time, keel died inside %s, so it is probing again; if that recurs, update "
                 "the driver or give --device cpu",
                 notes.data + at);
    if (notes.size) cache_forget(&cache->records);
    strbuf_free(&notes);
}
