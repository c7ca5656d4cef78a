#include "runtime/step_message.h"

#include "base/alloc.h"

enum { WORD = sizeof(int32_t), HEADER_WORDS = 4, PLACE_AXES = 3, SIGHT_FIELDS = 2 };

bool message_init(step_message *m, const model_info *info, const forward_shape *shape,
                  const forward_pass *pass) {
    value_id hidden = shape->stage.before ? pass->inputs.embeddings : pass->logits;
    *m = (step_message){.info = info, .shape = *shape, .width = pass->graph->values[hidden].cols};
    size_t table = shape->sequences * shape->table_pages;
    size_t each = COLUMN_COUNT + MARK_FIELDS + MAX_LOOKBACK + m->width;
    if (shape->picture_tokens) each += 1 + PLACE_AXES + SIGHT_FIELDS + picture_width(info);
    m->bytes = mem_alloc(HEADER_WORDS + shape->tokens * each + POOL_COUNT * table +
                             shape->sequences * (1 + RUN_FIELDS),
                         WORD);
    bool ok = m->bytes;
    for (size_t pool = 0; pool < POOL_COUNT; pool++) {
        m->tables[pool] = NEW_ARRAY(int32_t, table);
        ok = ok && m->tables[pool];
    }
    return ok;
}

void message_free(step_message *m) {
    for (size_t pool = 0; pool < POOL_COUNT; pool++) mem_free(m->tables[pool]);
    mem_free(m->bytes);
}

/* One walk over a step's fields both writes and reads them. A failure is sticky. */
typedef struct {
    char *written; /* NULL while reading */
    slice read;
    size_t at;
    bool failed;
} cursor;

static void move(cursor *c, void *field, size_t words) {
    size_t bytes = words * WORD;
    c->failed |= !c->written && bytes > c->read.size - c->at;
    if (c->failed) return;
    if (c->written)
        memcpy(c->written + c->at, field, bytes);
    else
        memcpy(field, c->read.data + c->at, bytes);
    c->at += bytes;
}

static void require(cursor *c, int64_t value, int64_t least, size_t end) {
    c->failed |= !c->written && (value < least || value >= (int64_t)end);
}

static void move_indices(cursor *c, int32_t *items, size_t count, int32_t least, size_t end) {
    move(c, items, count);
    for (size_t i = 0; i < count && !c->failed; i++) require(c, items[i], least, end);
}

static size_t move_count(cursor *c, size_t count, int32_t least, size_t most) {
    int32_t word = (int32_t)count;
    move_indices(c, &word, 1, least, most + 1);
    return c->failed ? 0 : (size_t)word;
}

/* Only the pages that a window has passed may be missing. */
static void move_tables(cursor *c, const step_message *m, step_inputs *in, size_t sequence,
                        size_t position) {
    const forward_shape *shape = &m->shape;
    size_t length = (size_t)in->columns[COLUMN_LENGTHS][sequence];
    for (size_t pool = 0; pool < POOL_COUNT && shape->pool_pages[pool]; pool++) {
        size_t behind = pool == POOL_WINDOW ? MIN(m->info->window, position + 1) : position + 1;
        size_t first = (position + 1 - behind) / PAGE_TOKENS;
        int32_t *table = (int32_t *)in->tables[pool] + sequence * shape->table_pages;
        move_indices(c, table + first, ceil_div(length, PAGE_TOKENS) - first, 0,
                     shape->pool_pages[pool]);
    }
}

static void move_tokens(cursor *c, const step_message *m, step_inputs *in) {
    const forward_shape *shape = &m->shape;
    int32_t **columns = in->columns;
    const int32_t *sequences = columns[COLUMN_SEQUENCES], *positions = columns[COLUMN_POSITIONS];
    size_t context = shape->table_pages * PAGE_TOKENS;
    move_indices(c, columns[COLUMN_TOKENS], in->tokens, 0, m->info->vocab_size);
    move_indices(c, columns[COLUMN_POSITIONS], in->tokens, 0, context);
    move_indices(c, columns[COLUMN_SEQUENCES], in->tokens, 0, in->sequences);
    move_indices(c, columns[COLUMN_LENGTHS], in->sequences, 0, context + 1);
    move_indices(c, columns[COLUMN_OUTPUT_ROWS], in->outputs, 0, in->tokens);
    for (size_t pool = 0; pool < POOL_COUNT && shape->pool_pages[pool]; pool++)
        move_indices(c, columns[COLUMN_SLOTS + pool], in->tokens, 0,
                     shape->pool_pages[pool] * PAGE_TOKENS);
    for (size_t i = 0; i < in->outputs && !c->failed; i++) {
        columns[COLUMN_OUTPUT_POSITIONS][i] = positions[columns[COLUMN_OUTPUT_ROWS][i]];
        columns[COLUMN_OUTPUT_SEQUENCES][i] = sequences[columns[COLUMN_OUTPUT_ROWS][i]];
    }
    /* A sequence's tokens are neighbours, in order. */
    bool seen[MAX_SEQUENCES] = {0};
    for (size_t row = 0; row < in->tokens && !c->failed; row++) {
        int32_t sequence = sequences[row];
        require(c, positions[row], 0, (size_t)columns[COLUMN_LENGTHS][sequence]);
        if (seen[sequence])
            c->failed |= sequences[row - 1] != sequence || positions[row - 1] + 1 != positions[row];
        else if (!c->failed)
            move_tables(c, m, in, (size_t)sequence, (size_t)positions[row]);
        seen[sequence] = true;
        if (m->info->lookup.width)
            move_indices(c, in->lookup_ids[row], m->info->lookup.lookback + 1, LOOKUP_EMBEDDED,
                         m->info->vocab_size);
    }
}

static void move_runs(cursor *c, const forward_shape *shape, step_inputs *in) {
    move(c, in->runs, shape->sequences * RUN_FIELDS);
    move(c, in->marks, in->tokens * MARK_FIELDS);
    for (const recurrent_run *run = in->runs; run < in->runs + shape->sequences; run++) {
        require(c, run->first, 0, in->tokens);
        require(c, (int64_t)run->first + run->count, run->first, in->tokens + 1);
        require(c, run->slot, run->replay ? 0 : -1, shape->state_slots);
        require(c, run->log, 0, shape->log_rows);
        require(c, (int64_t)run->log + run->replay, run->log, shape->log_rows + 1);
    }
    for (size_t row = 0; row < in->tokens; row++) {
        require(c, in->marks[row].slot, -1, shape->state_slots);
        require(c, in->marks[row].log, -1, shape->log_rows);
    }
}

/* The rows of text are zeros, and stay behind. */
static void move_pictures(cursor *c, const step_message *m, const step_inputs *in,
                          span_inputs *pictures) {
    size_t width = picture_width(m->info), count = pictures->count = in->tokens;
    move(c, pictures->keeps, count);
    move(c, pictures->places, count * PLACE_AXES);
    move(c, pictures->sights, count * SIGHT_FIELDS);
    for (size_t row = 0; row < count && !c->failed; row++) {
        c->failed |= pictures->sights[row * SIGHT_FIELDS] != in->columns[COLUMN_POSITIONS][row];
        require(c, pictures->sights[row * SIGHT_FIELDS + 1], 0, MAX_CONTEXT);
        if (pictures->keeps[row] == 0)
            move(c, pictures->rows + row * width, width);
        else if (!c->written)
            memset(pictures->rows + row * width, 0, width * sizeof *pictures->rows);
    }
}

static void move_step(cursor *c, const step_message *m, step_inputs *in, span_inputs *pictures) {
    const forward_shape *shape = &m->shape;
    in->tokens = move_count(c, in->tokens, 1, shape->tokens);
    in->outputs = move_count(c, in->outputs, 0, MIN(in->tokens, shape->outputs));
    in->sequences = move_count(c, in->sequences, 1, shape->sequences);
    in->has_replay = move_count(c, in->has_replay, 0, 1);
    move_tokens(c, m, in);
    if (shape->state_slots) move_runs(c, shape, in);
    if (shape->picture_tokens) move_pictures(c, m, in, pictures);
}

slice message_write(step_message *m, step_inputs *in, span_inputs *pictures, float **hidden) {
    cursor c = {.written = m->bytes};
    move_step(&c, m, in, pictures);
    if (hidden) *hidden = (float *)(m->bytes + c.at);
    return (slice){.data = m->bytes, .size = c.at + (hidden ? in->tokens * m->width * WORD : 0)};
}

keel_status message_read(step_message *m, slice bytes, step_inputs *in, span_inputs *pictures,
                         const float **hidden, keel_error *err) {
    cursor c = {.read = bytes};
    for (size_t pool = 0; pool < POOL_COUNT; pool++) in->tables[pool] = m->tables[pool];
    move_step(&c, m, in, pictures);
    size_t hidden_bytes = m->shape.stage.before ? in->tokens * m->width * WORD : 0;
    if (c.failed || bytes.size - c.at != hidden_bytes)
        return FAIL(err, KEEL_ERROR_DEVICE, "check the network between the machines",
                    "a step arrived damaged");
    *hidden = hidden_bytes ? (const float *)(bytes.data + c.at) : NULL;
    return KEEL_OK;
}
