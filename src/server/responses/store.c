#include "server/responses/store.h"

#include <stdio.h>

#include "base/alloc.h"
#include "os/thread.h"
#include "text/json_values.h"

/* The parts are kept as text, whose size is known. */
typedef struct record {
    struct record *next;
    char id[48];
    size_t ends[PART_COUNT];
    char text[];
} record;

typedef struct {
    record *oldest;
    size_t bytes;
} shelf;

struct response_store {
    monitor *lock;
    shelf *shelves; /* by client */
    size_t shelf_count, shelf_capacity;
    size_t bytes;
};

keel_status store_create(response_store **created, keel_error *err) {
    response_store *store = NEW(response_store);
    if (store && (store->lock = monitor_create())) {
        *created = store;
        return KEEL_OK;
    }
    mem_free(store);
    return FAIL_MEMORY(err, "the server");
}

/* A small one counts for more, which also bounds their number. */
static size_t cost_of(const record *r) {
    return MAX(r->ends[PART_COUNT - 1], STORE_MAX_BYTES / STORE_MAX_RESPONSES);
}

static void remove_at(response_store *store, shelf *from, record **link) {
    record *gone = *link;
    *link = gone->next;
    from->bytes -= cost_of(gone);
    store->bytes -= cost_of(gone);
    mem_free(gone);
}

void store_free(response_store *store) {
    if (!store) return;
    for (size_t i = 0; i < store->shelf_count; i++)
        while (store->shelves[i].oldest)
            remove_at(store, &store->shelves[i], &store->shelves[i].oldest);
    mem_free(store->shelves);
    monitor_free(store->lock);
    mem_free(store);
}

static record *make_record(const char *id, const json_t *const parts[PART_COUNT]) {
    record head = {0};
    strbuf text = {0};
    snprintf(head.id, sizeof head.id, "%s", id);
    for (response_part part = 0; part < PART_COUNT; part++) {
        json_append(&text, parts[part], JSON_COMPACT);
        head.ends[part] = text.size;
    }
    record *made = text.failed ? NULL : mem_alloc(1, sizeof head + text.size);
    if (made) {
        *made = head;
        memcpy(made->text, text.data, text.size);
    }
    strbuf_free(&text);
    return made;
}

/* The link to that response, or else the one at the shelf's end. */
static record **link_to(shelf *s, slice id) {
    record **link = &s->oldest;
    while (*link && !slice_is(id, (*link)->id)) link = &(*link)->next;
    return link;
}

static void shelve(response_store *store, uint32_t client, record *added) {
    while (store->shelf_count <= client) store->shelves[store->shelf_count++] = (shelf){0};
    *link_to(&store->shelves[client], slice_of("")) = added;
    store->shelves[client].bytes += cost_of(added);
    store->bytes += cost_of(added);
    while (store->bytes > STORE_MAX_BYTES) {
        shelf *fullest = store->shelves;
        for (size_t i = 1; i < store->shelf_count; i++)
            if (store->shelves[i].bytes > fullest->bytes) fullest = &store->shelves[i];
        remove_at(store, fullest, &fullest->oldest);
    }
}

bool store_put(response_store *store, uint32_t client, const char *id,
               const json_t *const parts[PART_COUNT]) {
    record *added = make_record(id, parts);
    monitor_enter(store->lock);
    bool has_room = added && RESERVE(store->shelves, store->shelf_capacity, (size_t)client + 1);
    if (has_room) shelve(store, client, added);
    monitor_leave(store->lock);
    if (!has_room) mem_free(added);
    return has_room;
}

keel_status store_get(response_store *store, uint32_t client, slice id, response_part part,
                      json_budget *budget, json_t **value, keel_error *err) {
    strbuf text = {0};
    monitor_enter(store->lock);
    const record *found =
        client < store->shelf_count ? *link_to(&store->shelves[client], id) : NULL;
    if (found) {
        size_t start = part ? found->ends[part - 1] : 0;
        strbuf_append(&text, found->text + start, found->ends[part] - start);
    }
    monitor_leave(store->lock);
    *value = NULL;
    keel_status status = text.failed ? FAIL_MEMORY(err, "the earlier responses") : KEEL_OK;
    json_error_t fault;
    if (found && status == KEEL_OK &&
        !(*value = json_parse_within(strbuf_slice(&text), JSON_ALLOW_NUL, budget, &fault)))
        status = json_check_room(&fault, "the earlier responses", err);
    strbuf_free(&text);
    return status;
}

bool store_delete(response_store *store, uint32_t client, slice id) {
    monitor_enter(store->lock);
    record **link = client < store->shelf_count ? link_to(&store->shelves[client], id) : NULL;
    bool is_there = link && *link;
    if (is_there) remove_at(store, &store->shelves[client], link);
    monitor_leave(store->lock);
    return is_there;
}
