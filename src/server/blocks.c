#include "server/blocks.h"

#include "base/alloc.h"
#include "base/json_parse.h"
#include "server/http/json_output.h"

typedef struct {
    block_list *list;
    const block_handlers *handlers;
    void *user;
} writer;

static block *open_block(const writer *w) {
    return w->list->is_open ? &w->list->items[w->list->count - 1] : NULL;
}

static void close_block(const writer *w, bool is_cut_short) {
    block *b = open_block(w);
    w->list->is_open = false;
    if (!b || w->list->failed) return;
    b->is_cut_short = is_cut_short;
    if (w->handlers->close) w->handlers->close(w->user, b);
}

static void begin_block(const writer *w, const completion_event *event) {
    block_list *list = w->list;
    close_block(w, false);
    list->failed |= !RESERVE(list->items, list->capacity, list->count + 1);
    if (list->failed) return;
    block *b = &list->items[list->count];
    *b = (block){event->kind, .index = list->count++};
    list->is_open = true;
    if (event->id) {
        strbuf_puts(&b->id, event->id);
        strbuf_puts(&b->name, event->name);
    }
    list->failed |= b->id.failed || b->name.failed;
    if (!list->failed && w->handlers->open) w->handlers->open(w->user, b);
}

static void add(const writer *w, const completion_event *event) {
    if (!event->id && !event->text.size) return;
    if (event->id || !open_block(w) || open_block(w)->kind != event->kind) begin_block(w, event);
    block *b = open_block(w);
    if (w->list->failed || !event->text.size) return;
    strbuf_append(&b->text, event->text.data, event->text.size);
    w->list->failed |= b->text.failed;
    if (!w->list->failed && w->handlers->grow) w->handlers->grow(w->user, b, event->text);
}

/* Only calls follow a call, so none is ever taken up again after another block. */
static void take_event(const writer *w, const completion *c, const completion_event *event) {
    if (event->kind == EVENT_REASONING) w->list->reasoning_tokens = c->count;
    if (event->kind == EVENT_TOKENS)
        w->list->settled_tokens = event->tokens.end;
    else if (event->kind == EVENT_FINISH)
        close_block(w, completion_hit_limit(c));
    else
        add(w, event);
}

void blocks_advance(block_list *list, completion *c, const block_handlers *handlers, void *user) {
    const writer w = {list, handlers, user};
    for (completion_event event; completion_next(c, &event);) take_event(&w, c, &event);
}

void blocks_free(block_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        strbuf_free(&list->items[i].text);
        strbuf_free(&list->items[i].id);
        strbuf_free(&list->items[i].name);
    }
    mem_free(list->items);
}

json_t *block_arguments(const block *b) {
    json_error_t fault;
    json_t *value = json_parse(strbuf_slice(&b->text), JSON_ALLOW_NUL | JSON_APPROXIMATE, &fault);
    if (json_is_object(value) || (!value && json_lacked_memory(&fault))) return value;
    json_decref(value);
    return json_null();
}

json_t *block_arguments_for_response(const block *b) {
    json_t *value = block_arguments(b);
    if (!json_is_object(value)) return value;
    json_decref(value);
    return verbatim_json(strbuf_slice(&b->text));
}
