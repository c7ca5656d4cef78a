#include "music/shelf.h"

#include "base/alloc.h"
#include "os/stamps.h"
#include "runtime/memory.h"

enum { SLOTS = 32 };

typedef struct {
    uint64_t network;  /* which network of which path; zero if the slot is free */
    uint64_t file;     /* the stamp of that file */
    uint64_t contents; /* of all that decides what the buffers hold */
    bool is_in_use;    /* a loaded network has the buffers */
    uint64_t last_use;
    uint64_t bytes[MAX_PLACES]; /* all that network's needs while it is in use; then the weights' */
    placement where;            /* only its devices */
    buffer_set buffers;
} slot;

struct music_shelf {
    slot slots[SLOTS];
    uint64_t clock;

    /* Of the job that is composing */
    const music_job *job;
    uint64_t host_arrays;
    const memory_needs *needs;
};

static void clear(slot *s) {
    buffers_release(&s->where, &s->buffers);
    *s = (slot){0};
}

static bool is_idle(const slot *s) {
    return s->network && !s->is_in_use;
}

static void clear_idle(music_shelf *shelf) {
    for (slot *s = shelf->slots; s < shelf->slots + SLOTS; s++)
        if (is_idle(s)) clear(s);
}

keel_status music_shelf_create(music_shelf **shelf, keel_error *err) {
    *shelf = NEW(music_shelf);
    return *shelf ? KEEL_OK : FAIL_MEMORY(err, "the list of loaded models");
}

void music_shelf_free(music_shelf *shelf) {
    if (shelf) clear_idle(shelf);
    mem_free(shelf);
}

/* The host also gives what a GPU does not have of its own. */
static uint64_t held_at(const music_shelf *shelf, size_t place) {
    uint64_t bytes[MAX_PLACES] = {0}, shared = 0;
    const device *devices[MAX_PLACES] = {0};
    for (const slot *s = shelf->slots; s < shelf->slots + SLOTS; s++) {
        for (size_t i = 0; i < MAX_PLACES; i++) {
            bytes[i] += s->bytes[i];
            if (s->where.devices[i]) devices[i] = s->where.devices[i];
        }
    }
    for (size_t gpu = 1; place == HOST && gpu < MAX_PLACES; gpu++)
        if (devices[gpu]) shared += taken_from_host(&devices[gpu]->info, bytes[gpu]);
    return bytes[place] + shared;
}

uint64_t music_shelf_bytes(const music_shelf *shelf) {
    return shelf ? held_at(shelf, HOST) : 0;
}

/* Making room */

static bool is_of_job(const music_shelf *shelf, const slot *s) {
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (shelf->job->files[i] && shelf->job->stamps[i] == s->file) return true;
    return false;
}

/* Other files go first, the longest unused before the rest. Jobs take their networks in a cycle, so
 * of this job's files the one that was used last is needed latest. */
static bool goes_before(const music_shelf *shelf, const slot *a, const slot *b) {
    bool is_own = is_of_job(shelf, a);
    if (is_own != is_of_job(shelf, b)) return !is_own;
    return is_own == (a->last_use > b->last_use);
}

static bool takes_from(const slot *s, size_t place) {
    for (size_t gpu = 1; place == HOST && gpu < MAX_PLACES; gpu++)
        if (s->bytes[gpu] && s->where.devices[gpu]->info.kind != DEVICE_DISCRETE) return true;
    return s->bytes[place] > 0;
}

/* False if no idle weights take memory of that place. With MAX_PLACES, any will do. */
static bool drop_one(music_shelf *shelf, size_t place) {
    slot *first = NULL;
    for (slot *s = shelf->slots; s < shelf->slots + SLOTS; s++)
        if (is_idle(s) && (place == MAX_PLACES || takes_from(s, place)) &&
            (!first || goes_before(shelf, s, first)))
            first = s;
    if (first) clear(first);
    return first != NULL;
}

static void make_room(music_shelf *shelf) {
    const device_set *devices = shelf->job->devices;
    for (size_t place = devices->gpu_count + 1; place-- > 0;) {
        uint64_t besides = place == HOST ? shelf->host_arrays : 0;
        while (held_at(shelf, place) + besides > memory_available(devices, place, false))
            if (!drop_one(shelf, place)) break;
    }
}

/* Lending and keeping */

static uint64_t stamp_weight(uint64_t stamp, const network *net, const weight_set *weights,
                             const network_weight *weight) {
    value_id id = weight->value;
    const graph_value *value = &net->graph->values[id];
    bool is_in_file = weight->data && !weight->floats;
    uintptr_t start = (uintptr_t)gguf_tensor_at(net->file, 0)->data;
    const int64_t facts[] = {value->type,
                             (int64_t)value->rows.fixed,
                             (int64_t)value->cols,
                             is_in_file ? (int64_t)((uintptr_t)weight->data - start) : -1,
                             (int64_t)place_of(&weights->where, id),
                             weights->layouts[id].kind,
                             (int64_t)weights->layouts[id].bytes,
                             (int64_t)weights->offsets[id]};
    return stamp_numbers(stamp_text(stamp, value->name), facts, COUNT_OF(facts));
}

static slot describe(const music_shelf *shelf, const network *net, const weight_set *weights) {
    const music_job *job = shelf->job;
    slot s = {.is_in_use = true};
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (job->files[i] == net->file) s.file = job->stamps[i];
    /* A language model's heads have one title. */
    int64_t rows = (int64_t)net->graph->values[net->weights->value].rows.fixed;
    s.network =
        stamp_numbers(stamp_text(stamp_text(0, gguf_path(net->file)), net->title), &rows, 1) | 1;
    s.contents = s.file + (net->adapter_count ? job->adapter_stamp : 0);
    for (size_t i = 0; i < net->weight_count; i++)
        s.contents = stamp_weight(s.contents, net, weights, &net->weights[i]);
    s.contents = stamp_bytes(s.contents, weights->bytes, sizeof weights->bytes);
    memcpy(s.where.devices, weights->where.devices, sizeof s.where.devices);
    for (size_t i = 0; i < MAX_PLACES; i++)
        if (s.where.devices[i]) s.bytes[i] = memory_total(&shelf->needs[i]);
    return s;
}

static void keep(void *user, weight_set *weights) {
    slot *s = user;
    s->is_in_use = false;
    for (size_t i = 0; i < MAX_PLACES; i++) s->bytes[i] = weights->bytes[i];
    if (!s->file || !weights_give_up(weights, &s->buffers)) clear(s);
}

static slot *slot_for(music_shelf *shelf, uint64_t wanted) {
    slot *empty = NULL;
    do {
        for (slot *s = shelf->slots; s < shelf->slots + SLOTS; s++) {
            if (is_idle(s) && s->network == wanted) return s;
            if (!s->network) empty = s;
        }
    } while (!empty && drop_one(shelf, MAX_PLACES));
    return empty;
}

static void lend(void *user, const network *net, weight_set *weights) {
    music_shelf *shelf = user;
    slot wanted = describe(shelf, net, weights), *s = slot_for(shelf, wanted.network);
    if (!s) return;
    if (s->network && s->contents == wanted.contents) {
        weights_take_over(weights, &s->buffers);
        log_line(LOG_DEBUG, "%s is still loaded", net->title);
    }
    clear(s);
    *s = wanted;
    s->last_use = ++shelf->clock;
    weights->last_call = (weights_call){.call = keep, .user = s};
    make_room(shelf);
}

weights_offer shelf_offer(const music_job *job, const memory_needs *needs) {
    music_shelf *shelf = job->order->shelf;
    if (!shelf) return (weights_offer){0};
    shelf->needs = needs;
    return (weights_offer){.make = lend, .user = shelf};
}

/* Jobs */

void shelf_begin_job(const music_job *job) {
    music_shelf *shelf = job->order->shelf;
    if (!shelf) return;
    shelf->job = job;
    shelf->host_arrays = 0;
}

void shelf_leave_room(const music_job *job, uint64_t host_bytes) {
    music_shelf *shelf = job->order->shelf;
    if (shelf) shelf->host_arrays = MAX(shelf->host_arrays, host_bytes);
}

/* After such failures the memory was miscounted, or what it holds is in doubt. */
void shelf_end_job(const music_job *job, keel_status status) {
    music_shelf *shelf = job->order->shelf;
    if (!shelf || (status != KEEL_ERROR_MEMORY && status != KEEL_ERROR_DEVICE)) return;
    clear_idle(shelf);
    for (slot *s = shelf->slots; s < shelf->slots + SLOTS; s++) s->file = 0;
}
