#include "runtime/step_inputs.h"

#include "base/alloc.h"

bool inputs_init(step_inputs *in, const model_info *info, const forward_shape *shape) {
    *in = (step_inputs){.runs = NEW_ARRAY(recurrent_run, shape->sequences),
                        .marks = NEW_ARRAY(recurrent_mark, shape->tokens),
                        .lookup_ids = mem_alloc(shape->tokens, sizeof *in->lookup_ids),
                        .lookups = NEW_ARRAY(float, shape->tokens * info->lookup.width)};
    bool ok = in->runs && in->marks && in->lookup_ids && in->lookups;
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
    mem_free(in->lookup_ids);
    mem_free(in->lookups);
}

static void stage_lookup(const lookup_info *lookup, const kv_cache *kv, size_t sequence,
                         size_t position, int32_t *ids) {
    for (size_t back = 0; back <= lookup->lookback; back++)
        ids[back] = back > position ? LOOKUP_BEFORE_START
                                    : MAX(kv_token(kv, sequence, position - back), LOOKUP_EMBEDDED);
}

void inputs_look_up(step_inputs *in, const model *m) {
    const lookup_info *lookup = &model_describe(m)->lookup;
    for (size_t row = 0; row < in->tokens; row++)
        lookup->fill(m, in->lookup_ids[row], in->lookups + row * lookup->width);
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
    const lookup_info *lookup = &model_describe(m)->lookup;
    in->columns[COLUMN_LENGTHS][sequence] = (int32_t)(start + chunk->count);
    for (size_t i = 0; i < chunk->count; i++) {
        if (lookup->width)
            stage_lookup(lookup, kv, sequence, start + i, in->lookup_ids[in->tokens]);
        add_token(in, kv, sequence, chunk->tokens ? chunk->tokens[i] : 0, start + i,
                  i + chunk->outputs >= chunk->count);
    }
}

void inputs_clear(step_inputs *in, const kv_cache *kv) {
    in->tokens = in->outputs = in->sequences = 0;
    in->has_replay = false;
    for (size_t pool = 0; pool < kv->pool_count; pool++) in->tables[pool] = kv->pools[pool].tables;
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
        TRY(write_input(exe, ids->pages[pool], in->tables[pool], in->sequences, err));
    }
    return KEEL_OK;
}
