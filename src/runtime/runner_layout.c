#include "base/alloc.h"
#include "runtime/runner.h"

static bool runs_fit(const token_layout *layout, const token_run *runs, size_t count, size_t rows) {
    size_t longest = layout->sequence_pages * PAGE_TOKENS, total = 0;
    for (const token_run *each = runs; each < runs + count; each++) {
        if (each->sequence >= layout->sequence_count || each->first > longest ||
            each->count > longest - each->first)
            return false;
        total += each->count;
    }
    return total == rows;
}

keel_status runner_write_layout(runner *run, const token_layout *layout, const token_run *runs,
                                size_t count, keel_error *err) {
    size_t rows = runner_rows(run, layout->positions);
    size_t page_count = layout->page_count;
    if (!runs_fit(layout, runs, count, rows))
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "the tokens of %s do not fit its rows and sequences", run->net.title);
    int32_t *positions = NEW_ARRAY(int32_t, 3 * rows + layout->sequence_count + page_count);
    if (!positions) return FAIL_MEMORY(err, "the tokens' positions");
    int32_t *sequences = positions + rows, *slots = sequences + rows, *lengths = slots + rows;
    int32_t *pages = lengths + layout->sequence_count;
    for (size_t i = 0; i < page_count; i++) pages[i] = (int32_t)i;
    size_t row = 0;
    for (const token_run *each = runs; each < runs + count; each++) {
        size_t end = each->first + each->count;
        lengths[each->sequence] = MAX(lengths[each->sequence], (int32_t)end);
        for (size_t position = each->first; position < end; position++, row++) {
            positions[row] = (int32_t)position;
            sequences[row] = (int32_t)each->sequence;
            slots[row] =
                (int32_t)(each->sequence * layout->sequence_pages * PAGE_TOKENS + position);
        }
    }
    const value_id inputs[] = {layout->positions, layout->sequences, layout->slots, layout->lengths,
                               layout->pages};
    const int32_t *const columns[] = {positions, sequences, slots, lengths, pages};
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < COUNT_OF(inputs) && status == KEEL_OK; i++)
        status = runner_write(run, inputs[i], columns[i], err);
    mem_free(positions);
    return status;
}
