// A causal convolution over the tokens in a paged F32 state, with a tap for each token of the
// window. An invocation takes one column of a row.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "states.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, history);
INPUT(2, float, weights);
INPUT(3, int, positions);
INPUT(4, uint, sequences);
INPUT(5, uint, pages);

void main() {
    uint row = gl_WorkGroupID.y, col = gl_GlobalInvocationID.x;
    uint size = args.value_size, cols = args.kv_heads * size, taps = args.window;
    if (row >= rows_now() || col >= cols) return;
    uint sequence = sequences[row_at(4, row)];
    if (!check_index(sequence, count_now(args.sequences))) return;
    int position = positions[row_at(3, row)];
    float sum = 0;
    for (uint tap = 0; tap < taps; tap++) {
        int back = int(taps - 1 - tap);
        if (position < back) continue;
        uint at = uint(position - back);
        if (!check_index(at / PAGE_TOKENS, args.table_pages)) return;
        uint page = pages[row_at(5, sequence) + at / PAGE_TOKENS];
        if (!check_index(page, args.state_pages)) return;
        uint block = (page * args.kv_heads + col / size) * block_words(STATE_F32, size);
        uint place = place_in_block(false, size, at % PAGE_TOKENS, col % size);
        sum += weights[row_at(2, 0) + tap * cols + col] * history[row_at(1, 0) + block + place];
    }
    result[row_at(0, row) + col] = sum;
}
