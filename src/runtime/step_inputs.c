#include "runtime/step_inputs.h"

#include "base/alloc.h"

bool inputs_init(step_inputs *in, const model_info *info, const forward_shape *shape) {
    *in = (step_inputs){.runs = NEW_ARRAY(recurrent_run, shape->sequences),
                        .marks = NEW_ARRAY(recurrent_mark, shape->tokens),
                        .lookups = NEW_ARRAY(float, shape->tokens * info->lookup.width)};
    bool ok = in->runs && in->marks && in->lookups;
    for (input_column c = 0; c < COLUMN_COUNT; c++) {
        in->columns[c] = NEW_ARRAY(int32_t, c == COLUMN_LENGTHS ? shape->sequences : shape->tokens);
        ok = ok && in->columns[c];
    }
    return ok;
}

void inputs_free(step_inputs *in) {
    for (input_column c = 0; c < COLUMN_COUNT; c++) mem_free(in->columns[c]);
    mem_free(in->runs);
    mem_free(in->marks);
    mem_free(in->lookups);
}

static void look_up(const model *m, const kv_cache *kv, size_t sequence, size_t position,
                    float *row) {
    const lookup_info *lookup = &model_describe(m)->lookup;
    int32_t ids[MAX_LOOKBACK];
    for (size_t back = 0; back <= lookup->lookback; back++)
        ids[back] = back > position ? LOOKUP_BEFORE_START
                                    : MAX(kv_token(kv, sequence, position - back), LOOKUP_EMBEDDED);
    lookup->fill(m, ids, row);
}

static void add_token(step_inputs *in, const kv_cache *kv, size_t sequence, token_id token,
                      size_t position, bool has_output) {
    int32_t **columns = in->columns;
    size_t row = in->tokens++;
    columns[COLUMN_TOKENS][row] = MAX(token, 0); /* a span has ids of its own */
    columns[COLUMN_POSITIONS][row] = (int32_t)position;
    columns[COLUMN_SEQUENCES][row] = (int32_t)sequence;
    for (size_t pool = 0; pool < kv->pool_count; pool++)
        columns[COLUMN_SLOTS + pool][row] = kv_slot(kv, pool, sequence, position);
    in->sequences = MAX(in->sequences, sequence + 1);
    if (!has_output) return;
    columns[COLUMN_OUTPUT_ROWS][in->outputs] = (int32_t)row;
    columns[COLUMN_OUTPUT_POSITIONS][in->outputs] = (int32_t)position;
    columns[COLUMN_OUTPUT_SEQUENCES][in->outputs++] = (int32_t)sequence;
}

static void stage_chunk(step_inputs *in, const model *m, const kv_cache *kv,
                        const engine_chunk *chunk) {
    size_t sequence = chunk->sequence, start = kv->sequences[sequence].length;
    size_t lookup_width = model_describe(m)->lookup.width;
    in->columns[COLUMN_LENGTHS][sequence] = (int32_t)(start + chunk->count);
    for (size_t i = 0; i < chunk->count; i++) {
        if (lookup_width)
            look_up(m, kv, sequence, start + i, in->lookups + in->tokens * lookup_width);
        add_token(in, kv, sequence, chunk->tokens ? chunk->tokens[i] : 0, start + i,
                  i + chunk->outputs >= chunk->count);
    }
}

void inputs_clear(step_inputs *in, const kv_cache *kv) {
    in->tokens = in->outputs = in->sequences = 0;
    in->has_replay = false;
    memset(in->runs, 0, kv->sequence_count * sizeof *in->runs);
}

void inputs_add_guess(step_inputs *in, const kv_cache *kv, size_t sequence, token_id token,
                      size_t position, size_t length) {
    in->columns[COLUMN_LENGTHS][sequence] = (int32_t)length;
    add_token(in, kv, sequence, token, position, true);
}

void inputs_stage(step_inputs *in, const model *m, const kv_cache *kv, const engine_chunk *chunks,
                  size_t count) {
    inputs_clear(in, kv);
    for (size_t i = 0; i < count; i++) {
        if (kv->is_recurrent)
            kv_describe_run(kv, chunks[i].sequence, in->tokens, &in->runs[i],
                            in->marks + in->tokens);
        in->has_replay |= in->runs[i].replay > 0;
        stage_chunk(in, m, kv, &chunks[i]);
    }
}

static keel_status write_input(executable *exe, value_id input, const void *data, size_t rows,
                               keel_error *err) {
    return input == NO_VALUE ? KEEL_OK : executable_write(exe, input, data, rows, err);
}

keel_status inputs_write(const step_inputs *in, const kv_cache *kv, const forward_inputs *ids,
                         const float *embeddings, executable *exe, keel_error *err) {
    int32_t *const *columns = in->columns;
    const struct {
        value_id input;
        const void *data;
        size_t rows;
    } writes[] = {
        {ids->embeddings, embeddings, in->tokens},
        {ids->lookups, in->lookups, in->tokens},
        {ids->tokens, columns[COLUMN_TOKENS], in->tokens},
        {ids->positions, columns[COLUMN_POSITIONS], in->tokens},
        {ids->rope_positions, columns[COLUMN_POSITIONS], in->tokens},
        {ids->sequences, columns[COLUMN_SEQUENCES], in->tokens},
        {ids->marks, in->marks, in->tokens},
        {ids->output_rows, columns[COLUMN_OUTPUT_ROWS], in->outputs},
        {ids->output_positions, columns[COLUMN_OUTPUT_POSITIONS], in->outputs},
        {ids->output_sequences, columns[COLUMN_OUTPUT_SEQUENCES], in->outputs},
        {ids->lengths, columns[COLUMN_LENGTHS], in->sequences},
        {ids->runs, in->runs, kv->sequence_count},
    };
    for (size_t i = 0; i < COUNT_OF(writes); i++)
        TRY(write_input(exe, writes[i].input, writes[i].data, writes[i].rows, err));
    for (size_t pool = 0; pool < kv->pool_count; pool++) {
        TRY(write_input(exe, ids->slots[pool], columns[COLUMN_SLOTS + pool], in->tokens, err));
        TRY(write_input(exe, ids->pages[pool], kv->pools[pool].tables, in->sequences, err));
    }
    return KEEL_OK;
}
