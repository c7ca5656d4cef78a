// Paged flash attention. A workgroup takes a few queries of one KV head, counted through the tokens
// and the heads of its group, and goes through the context a tile at a time: an invocation scores
// one key, and then sums four columns of some of the values. Where the context is split, workgroup z
// takes every tile whose number is z modulo the splits, and combine.comp finishes the work.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "attention.glsl"

layout(local_size_x = THREADS) in;
layout(constant_id = CONSTANT_BATCH) const uint QUERIES = 4;
layout(constant_id = CONSTANT_AHEAD) const uint MOST_AHEAD = 1;

// As many as the registers hold.
const uint AHEAD = ALIGNED ? MOST_AHEAD : 1;

const uint FOURS = QUERIES / 4; // a vec4 of scores holds four queries
const uint FOLDERS = 16;        // invocations that reduce each four's scores

shared vec4 tile_queries[QUERY_FLOATS / 4];
shared vec4 exchange[4 * THREADS];
shared vec4 folded[4 * FOLDERS], highest[4];
shared uvec2 tile_keys[THREADS]; // its block or NONE, and a bit for each query that sees it
shared bool needs_mending;
shared uvec3 spans[QUERIES];     // first, end, and the sequence or NONE

vec4 sums[QUERIES];
vec4 own_highest = vec4(LOWEST), own_total = vec4(0); // a folder's, for its four queries
uvec4 spoiled = uvec4(0); // for each column of the sums, a bit for each query

// Queries are counted from the workgroup's first.
uint token_of(uint query) {
    return (gl_WorkGroupID.x * QUERIES + query) / group_size();
}

uint head_of(uint query) {
    return gl_WorkGroupID.y * group_size() + (gl_WorkGroupID.x * QUERIES + query) % group_size();
}

void load_queries() {
    uint fours = (args.key_size + 3) / 4, last_token = rows_now() - 1;
    for (uint i = gl_LocalInvocationID.x; i < QUERIES * fours; i += THREADS) {
        uint query = i / fours, col = i % fours * 4;
        uint from = row_at(1, min(token_of(query), last_token)) + head_of(query) * args.key_size;
        vec4 four = vec4(0);
        [[unroll]] for (uint k = 0; k < 4; k++)
            if (ALIGNED || col + k < args.key_size) four[k] = queries[from + col + k];
        tile_queries[col / 4 * QUERIES + query] = four;
    }
}

bool is_folder() {
    return gl_LocalInvocationID.x < FOURS * FOLDERS;
}

// The sum, or the largest, of a folder's part of `exchange`.
vec4 fold(bool add) {
    uint at = gl_LocalInvocationID.x / FOLDERS * THREADS + gl_LocalInvocationID.x % FOLDERS;
    vec4 value = exchange[at];
    [[dont_unroll]] for (uint i = FOLDERS; i < THREADS; i += FOLDERS)
        value = add ? value + exchange[at + i] : max(value, exchange[at + i]);
    return value;
}

// Leaves each query's share of this invocation's key in `exchange`, and rescales the sums.
void score_key(uint sequence, uint position) {
    uint id = gl_LocalInvocationID.x, seen = 0, block = NONE;
    [[dont_unroll]] for (uint q = 0; q < QUERIES; q++) {
        uvec3 span = spans[q];
        if (span.z == sequence && position >= span.x && position < span.y &&
            has_chosen(token_of(q), position))
            seen |= 1u << q;
    }
    if (seen != 0) {
        uint page = pages[row_at(7, sequence) + position / PAGE_TOKENS];
        if (check_index(page, args.state_pages)) block = page * args.kv_heads + gl_WorkGroupID.y;
    }

    vec4 scores[FOURS];
    bvec4 sees[FOURS];
    [[unroll]] for (uint f = 0; f < FOURS; f++) scores[f] = vec4(0);
    uint fours = (args.key_size + 3) / 4;
    for (uint four = 0; four < fours && block != NONE; four += AHEAD) {
        vec4 keys[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++)
            keys[i] = load_four(true, block, position % PAGE_TOKENS, 4 * min(four + i, fours - 1));
        [[unroll]] for (uint i = 0; i < AHEAD; i++)
            if (i == 0 || four + i < fours)
                [[unroll]] for (uint q = 0; q < QUERIES; q++)
                    scores[q / 4][q % 4] += dot(keys[i], tile_queries[(four + i) * QUERIES + q]);
    }
    [[unroll]] for (uint f = 0; f < FOURS; f++) {
        scores[f] *= args.scale;
        if (MODE != 0)
            [[unroll]] for (uint i = 0; i < 4; i++)
                scores[f][i] = soft_capped(scores[f][i], args.soft_cap);
        sees[f] = notEqual(uvec4(seen >> 4 * f) & uvec4(1, 2, 4, 8), uvec4(0));
        exchange[f * THREADS + id] = mix(vec4(LOWEST), scores[f], sees[f]);
    }
    tile_keys[id] = uvec2(block, seen);
    barrier();
    if (is_folder()) folded[id] = fold(false);
    barrier();
    [[unroll]] for (uint f = 0; f < FOURS; f++) {
        vec4 peak = highest[f];
        [[dont_unroll]] for (uint i = 0; i < FOLDERS; i++) peak = max(peak, folded[f * FOLDERS + i]);
        vec4 shrink = exp(highest[f] - peak);
        exchange[f * THREADS + id] = mix(vec4(0), exp(scores[f] - peak), sees[f]);
        [[unroll]] for (uint i = 0; i < 4; i++) sums[4 * f + i] *= shrink[i];
        if (id / FOLDERS != f) continue;
        own_highest = peak;
        own_total *= shrink;
    }
}

void note_highest() {
    if (is_folder() && gl_LocalInvocationID.x % FOLDERS == 0)
        highest[gl_LocalInvocationID.x / FOLDERS] = own_highest;
}

uint value_fours() {
    return (args.value_size + 3) / 4;
}

// Times a share of zero, a NaN or an infinity would spoil a query that does not see it. So it is
// summed as zero, and noted for those that do.
vec4 set_aside(vec4 value, uint key) {
    bvec4 wrong = greaterThanEqual(floatBitsToUint(value) & 0x7fffffffu, uvec4(INFINITY_BITS));
    spoiled |= uvec4(wrong) * tile_keys[key].y;
    return mix(value, vec4(0), wrong);
}

void add_value(vec4 value, uint key) {
    if (largest_magnitude_bits(value) >= INFINITY_BITS) value = set_aside(value, key);
    [[unroll]] for (uint f = 0; f < FOURS; f++) {
        vec4 shares = exchange[f * THREADS + key];
        [[unroll]] for (uint i = 0; i < 4; i++) sums[4 * f + i] += shares[i] * value;
    }
}

void add_values(uint keys) {
    uint lanes = THREADS / value_fours(), lane = gl_LocalInvocationID.x / value_fours();
    uint col = gl_LocalInvocationID.x % value_fours() * 4;
    for (uint first = lane; first < keys && lane < lanes; first += lanes * AHEAD) {
        vec4 values[AHEAD];
        bool seen[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            uint key = first + i * lanes, block = tile_keys[min(key, THREADS - 1)].x;
            seen[i] = key < keys && block != NONE;
            values[i] = load_four(false, seen[i] ? block : 0, key % PAGE_TOKENS, col);
        }
        [[unroll]] for (uint i = 0; i < AHEAD; i++)
            if (seen[i]) add_value(values[i], first + i * lanes);
    }
}

// The first query of each sequence leads all that sequence's queries through its pages.
void attend_with(uint leader) {
    uint sequence = spans[leader].z, first = NONE, end = 0;
    [[dont_unroll]] for (uint q = 0; q < QUERIES; q++) {
        uvec3 span = spans[q];
        if (span.z != sequence) continue;
        if (q < leader) return;
        first = min(first, span.x);
        end = max(end, span.y);
    }
    uint tile = first / THREADS;
    tile += (gl_WorkGroupID.z + args.splits - tile % args.splits) % args.splits;
    for (; tile * THREADS < end; tile += args.splits) {
        score_key(sequence, tile * THREADS + gl_LocalInvocationID.x);
        barrier();
        note_highest();
        if (is_folder()) own_total += fold(true);
        add_values(min(THREADS, end - tile * THREADS));
        barrier();
    }
}

// Writes the four queries whose sums are in `exchange`.
void write_four(uint first_query) {
    vec4 peak = highest[first_query / 4], total = vec4(0);
    [[dont_unroll]] for (uint i = 0; i < FOLDERS; i++) total += folded[first_query / 4 * FOLDERS + i];
    uint fours = value_fours(), size = args.value_size;
    for (uint i = gl_LocalInvocationID.x; i < 4 * size; i += THREADS) {
        uint q = i / size, col = i % size, token = token_of(first_query + q);
        if (token >= rows_now()) continue;
        float sum = 0;
        for (uint lane = 0; lane < THREADS / fours; lane++)
            sum += exchange[q * THREADS + lane * fours + col / 4][col % 4];
        uint head = head_of(first_query + q), to = part_at(token, head, gl_WorkGroupID.z);
        if (args.splits == 1) {
            result[row_at(0, token) + head * size + col] =
                total[q] == 0 ? 0 : sum / (total[q] + sink_weight(head, peak[q]));
            continue;
        }
        result[to + col] = sum;
        if (col != 0) continue;
        result[to + size] = peak[q];
        result[to + size + 1] = total[q];
    }
}

bool results_are_finite() {
    if (gl_LocalInvocationID.x == 0) needs_mending = false;
    barrier();
    for (uint q = 0; q < QUERIES && token_of(q) < rows_now(); q++) {
        uint at = row_at(0, token_of(q)) + head_of(q) * args.value_size;
        for (uint col = gl_LocalInvocationID.x; col < args.value_size; col += THREADS)
            if (magnitude_bits(result[at + col]) >= INFINITY_BITS) needs_mending = true;
    }
    barrier();
    return !needs_mending;
}

void main() {
    uint id = gl_LocalInvocationID.x;
    if (token_of(0) >= rows_now()) return;
    if (args.mends != 0 && results_are_finite()) return;
    if (id < QUERIES) spans[id] = span_of(token_of(id));
    load_queries();
    note_highest();
    [[unroll]] for (uint q = 0; q < QUERIES; q++) sums[q] = vec4(0);
    barrier();
    [[dont_unroll]] for (uint q = 0; q < QUERIES; q++)
        if (spans[q].z != NONE) attend_with(q);

    if (is_folder()) folded[id] = own_total;
    [[dont_unroll]] for (uint first = 0; first < QUERIES; first += 4) {
        [[unroll]] for (uint i = 0; i < 4; i++)
            exchange[i * THREADS + id] =
                uintBitsToFloat(floatBitsToUint(sums[i]) | (spoiled >> first + i & 1) * NAN_BITS);
        barrier();
        write_four(first);
        barrier();
        // Shifting keeps every index constant, and so the sums in registers.
        [[unroll]] for (uint q = 4; q < QUERIES; q++) sums[q - 4] = sums[q];
    }
}
