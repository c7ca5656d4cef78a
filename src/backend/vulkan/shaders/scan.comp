// The gated delta rule and Mamba-2, in chunks of eight tokens. A workgroup takes 32 columns of one
// head's state, and keeps them in registers through a whole run: an invocation has a quarter of the
// rows of one column. gpu/kernels/scan.cu gives the method, and the layout of slots and the log.
#version 450
#define ARGUMENTS recurrent_arguments
#include "common.glsl"
#include "runs.glsl"

layout(local_size_x = THREADS) in;
layout(constant_id = CONSTANT_KEY_SIZE) const uint KEY_SIZE = 128;
layout(constant_id = CONSTANT_VALUE_SIZE) const uint VALUE_SIZE = 128;

INPUT(6, float, queries);
INPUT(7, float, keys);
INPUT(8, float, decays);
INPUT(9, float, rates);

const bool DELTA_RULE = MODE != 0;

// A chunk has two lines for each token: first all the keys, then all the queries.
const uint TOKENS = 8, LINES = 2 * TOKENS, LINE_THREADS = THREADS / LINES;
const uint PARTS = THREADS / SCAN_COLS, OWN_FOURS = (KEY_SIZE + 4 * PARTS - 1) / (4 * PARTS);
const uint FOURS = PARTS * OWN_FOURS, LINE = FOURS + 1;
const uint HELD = (FOURS + LINE_THREADS - 1) / LINE_THREADS;

// Wider keys leave no registers for the next chunk.
const bool FETCHES_AHEAD = KEY_SIZE <= 128;

shared vec4 lines[LINES * LINE];
shared float parts[LINES * THREADS];  // a line times the state, from each invocation
shared float pairs[LINES * TOKENS];   // a line's decayed dot with each key
shared float values[TOKENS * SCAN_COLS], norms[LINES];
shared float spans[LINES];            // the decay up to each token, then that after each
shared float token_decays[TOKENS], token_rates[TOKENS];
shared uint token_slots[TOKENS], token_logs[TOKENS];

uint head, col, part;
vec4 state[OWN_FOURS];

// This invocation's share of the next chunk.
vec4 held[HELD];
vec2 held_values, held_gates;
uvec2 held_marks;

uint safe_col() {
    return min(col, VALUE_SIZE - 1);
}

uint own_row(uint four, uint i) {
    return 4 * (part * OWN_FOURS + four) + i;
}

bool is_row(uint row) {
    return KEY_SIZE == 4 * FOURS || row < KEY_SIZE;
}

uint state_at(uint slot, uint four, uint i) {
    uint first = row_at(SLOT_STATES, slot) + (head * KEY_SIZE + own_row(0, 0)) * VALUE_SIZE + safe_col();
    return first + (4 * four + i) * VALUE_SIZE;
}

void load_state(uint slot) {
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++) state[f] = vec4(0);
    if (slot == NO_ROW) return;
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++)
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (is_row(own_row(f, i))) state[f][i] = states[state_at(slot, f, i)];
}

void save_state(uint slot) {
    if (col >= VALUE_SIZE) return;
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++)
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (is_row(own_row(f, i))) states[state_at(slot, f, i)] = state[f][i];
}

uint log_at(uint row) {
    return row_at(SLOT_LOG, row) + head * (KEY_SIZE + VALUE_SIZE + 2);
}

void replay_token(uint row) {
    uint at = log_at(row);
    float update = logged[at + KEY_SIZE + safe_col()];
    float decay = exp(logged[at + KEY_SIZE + VALUE_SIZE]);
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++)
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (is_row(own_row(f, i)))
                state[f][i] = state[f][i] * decay + logged[at + own_row(f, i)] * update;
}

void log_token(uint token, float update) {
    if (!is_marked(token_logs[token], args.log_rows)) return;
    uint at = log_at(token_logs[token]);
    if (col < VALUE_SIZE) logged[at + KEY_SIZE + col] = update;
    if (col >= SCAN_COLS) return;
    for (uint i = col; i < KEY_SIZE; i += SCAN_COLS) logged[at + i] = lines[token * LINE + i / 4][i % 4];
    if (col == 0) logged[at + KEY_SIZE + VALUE_SIZE] = token_decays[token];
}

// Past the run's last row, that row stands in.
void fetch_chunk(uint first, uint last) {
    uint id = gl_LocalInvocationID.x, line = id / LINE_THREADS;
    uint key_head = args.keys_cycle != 0 ? head % args.key_heads : head / (args.heads / args.key_heads);
    uint row = min(first + line % TOKENS, last), skipped = key_head * KEY_SIZE;
    [[unroll]] for (uint n = 0; n < HELD; n++)
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint place = 4 * (n * LINE_THREADS + id % LINE_THREADS) + i;
            uint at = skipped + min(place, KEY_SIZE - 1);
            float number = line < TOKENS ? keys[row_at(7, row) + at] : queries[row_at(6, row) + at];
            held[n][i] = is_row(place) ? number : 0;
        }
    [[unroll]] for (uint i = 0; i < TOKENS / PARTS; i++)
        held_values[i] =
            x[row_at(1, min(first + i * PARTS + part, last)) + head * VALUE_SIZE + safe_col()];
    row = min(first + id % TOKENS, last);
    held_gates = vec2(decays[row_at(8, row) + head], rates[row_at(9, row) + head]);
    held_marks = uvec2(mark_of(row, MARK_SLOT), mark_of(row, MARK_LOG));
}

void share_chunk() {
    uint id = gl_LocalInvocationID.x;
    [[unroll]] for (uint n = 0; n < HELD; n++) {
        uint four = n * LINE_THREADS + id % LINE_THREADS;
        if (four < FOURS) lines[id / LINE_THREADS * LINE + four] = held[n];
    }
    [[unroll]] for (uint i = 0; i < TOKENS / PARTS; i++) values[i * THREADS + id] = held_values[i];
    if (id >= TOKENS) return;
    token_decays[id] = held_gates.x;
    token_rates[id] = held_gates.y;
    token_slots[id] = held_marks.x;
    token_logs[id] = held_marks.y;
}

// A chunk ends at a token whose state is saved.
uint count_tokens(uint left) {
    uint count = min(left, TOKENS);
    [[unroll]] for (uint i = 0; i < TOKENS; i++)
        if (token_slots[i] != NO_ROW) count = min(count, i + 1);
    return count;
}

// Of the tokens [first, end).
float decay_over(uint first, uint end) {
    float sum = 0;
    for (uint i = first; i < end; i++) sum += token_decays[i];
    return exp(sum);
}

float sum_of(vec4 four) {
    return four.x + four.y + (four.z + four.w);
}

// An invocation takes one line and one key.
void share_pairs(uint count) {
    uint line = gl_LocalInvocationID.x / TOKENS, other = gl_LocalInvocationID.x % TOKENS;
    uint token = line % TOKENS;
    if (token >= count || other > token) return;
    vec4 dots = vec4(0), squares = vec4(0);
    [[dont_unroll]] for (uint first = 0; first < FOURS; first += PARTS)
        [[unroll]] for (uint i = 0; i < PARTS; i++) {
            vec4 own = lines[line * LINE + first + i];
            dots += own * lines[other * LINE + first + i];
            squares += own * own;
        }
    pairs[gl_LocalInvocationID.x] = sum_of(dots) * decay_over(other + 1, token + 1);
    if (other != 0) return;
    bool is_key = line < TOKENS;
    float square = (sum_of(squares) + args.epsilon) * (is_key ? 1 : KEY_SIZE);
    norms[line] = DELTA_RULE ? 1 / sqrt(square) : 1;
    spans[line] = decay_over(is_key ? 0 : token + 1, is_key ? token + 1 : count);
}

void share_part(uint line) {
    vec4 sums = vec4(0);
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++)
        sums += lines[line * LINE + part * OWN_FOURS + f] * state[f];
    parts[line * THREADS + gl_LocalInvocationID.x] = sum_of(sums);
}

float updates[TOKENS];

// The line of a token, times the state after the chunk's first `count` updates.
float times_state(uint line, uint count) {
    float sum = 0;
    [[unroll]] for (uint p = 0; p < PARTS; p++) sum += parts[line * THREADS + p * SCAN_COLS + col % SCAN_COLS];
    sum *= spans[line % TOKENS];
    [[unroll]] for (uint j = 0; j < TOKENS; j++)
        if (j < count) sum += pairs[line * TOKENS + j] * updates[j];
    return sum * norms[line];
}

// Every part needs all the updates, and each writes some of the results.
void finish_chunk(uint first, uint count) {
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++) state[f] *= spans[count - 1];
    [[dont_unroll]] for (uint t = 0; t < count; t++) {
        float value = values[t * SCAN_COLS + col % SCAN_COLS];
        if (DELTA_RULE) value -= times_state(t, t);
        value *= token_rates[t] * norms[t];
        [[unroll]] for (uint j = 0; j < TOKENS; j++) updates[j] = j == t ? value : updates[j];
        if (t % PARTS == part) {
            float y = times_state(TOKENS + t, t + 1);
            if (col < VALUE_SIZE) result[row_at(0, first + t) + head * VALUE_SIZE + col] = y;
            log_token(t, value);
        }
        value *= spans[TOKENS + t];
        [[unroll]] for (uint f = 0; f < OWN_FOURS; f++)
            state[f] += lines[t * LINE + part * OWN_FOURS + f] * value;
    }
}

void scan_run(token_run run) {
    uint end = run.first + run.count;
    if (FETCHES_AHEAD) fetch_chunk(run.first, end - 1);
    load_state(run.slot);
    for (uint i = 0; i < run.replay; i++) replay_token(run.log_row + i);
    if (run.replay != 0) save_state(run.slot);
    for (uint first = run.first, count; first < end; first += count) {
        if (!FETCHES_AHEAD) fetch_chunk(first, end - 1);
        barrier();
        share_chunk();
        barrier();
        count = count_tokens(end - first);
        if (FETCHES_AHEAD && first + count < end) fetch_chunk(first + count, end - 1);
        share_pairs(count);
        [[dont_unroll]] for (uint t = 0; t < count; t++) {
            if (DELTA_RULE) share_part(t);
            share_part(TOKENS + t);
        }
        barrier();
        finish_chunk(first, count);
        if (is_marked(token_slots[count - 1], args.slots)) save_state(token_slots[count - 1]);
    }
}

void main() {
    if (rows_now() == 0) return;
    head = gl_WorkGroupID.z;
    col = gl_WorkGroupID.x * SCAN_COLS + gl_LocalInvocationID.x % SCAN_COLS;
    part = gl_LocalInvocationID.x / SCAN_COLS;
    [[unroll]] for (uint j = 0; j < TOKENS; j++) updates[j] = 0;
    for (uint index = gl_WorkGroupID.y; index < count_now(args.runs); index += gl_NumWorkGroups.y) {
        token_run run = run_at(index);
        if (run.count != 0) scan_run(run);
    }
}
