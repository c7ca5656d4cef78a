/* A step from another rank, for the first stage of a model that has every kind of input. */
#include "runtime/step_message.h"

#include "base/alloc.h"
#include "fuzz/support/fuzz.h"

enum { TOKENS = 8, SEQUENCES = 2, WIDTH = 2 };

void fuzz_one(slice input) {
    static const model_info info = {
        .width = WIDTH, .vocab_size = 50, .window = 40, .lookup = {.width = 1, .lookback = 1}};
    static const forward_shape shape = {.tokens = TOKENS,
                                        .outputs = 3,
                                        .sequences = SEQUENCES,
                                        .table_pages = 4,
                                        .pool_pages = {5, 3},
                                        .state_slots = 4,
                                        .log_rows = 8,
                                        .picture_tokens = 4,
                                        .stage = {.after = 1}};
    graph g = {.values = &(graph_value){.cols = WIDTH}};
    /* Each array is apart, so that the sanitizer sees a write past its end. */
    static float rows[TOKENS * WIDTH], keeps[TOKENS];
    static int32_t places[3 * TOKENS], sights[2 * TOKENS];
    span_inputs pictures = {.rows = rows, .keeps = keeps, .places = places, .sights = sights};
    step_message message;
    static recurrent_run runs[SEQUENCES];
    static recurrent_mark marks[TOKENS];
    static int32_t lookup_ids[TOKENS][MAX_LOOKBACK];
    step_inputs in = {.runs = runs, .marks = marks, .lookup_ids = lookup_ids};
    for (input_column c = 0; c < COLUMN_COUNT; c++)
        MUST(in.columns[c] = NEW_ARRAY(int32_t, c == COLUMN_LENGTHS ? SEQUENCES : TOKENS));
    MUST(message_init(&message, &info, &shape, &(forward_pass){.graph = &g}));
    const float *hidden;
    if (passed(message_read(&message, input, &in, &pictures, &hidden, &last_error))) {
        for (size_t row = 0; row < in.tokens; row++)
            MUST(in.columns[COLUMN_POSITIONS][row] <
                 in.columns[COLUMN_LENGTHS][in.columns[COLUMN_SEQUENCES][row]]);
        MUST(slice_equal(message_write(&message, &in, &pictures, NULL), input));
    }
    for (input_column c = 0; c < COLUMN_COUNT; c++) mem_free(in.columns[c]);
    message_free(&message);
}
