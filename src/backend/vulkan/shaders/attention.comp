// Paged flash attention. A workgroup takes a few queries of one KV head, counted through the tokens
// and the heads of its group, and goes through the context a tile at a time: an invocation scores
// one key, and then sums four columns of some of the values. Where the context is split, workgroup z
// takes every tile whose number is z modulo the splits, and combine.comp finishes the work.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "states.glsl"

layout(local_size_x = THREADS) in;
layout(constant_id = CONSTANT_BATCH) const uint QUERIES = 4;
layout(constant_id = CONSTANT_AHEAD) const uint MOST_AHEAD = 1;

// As many as the registers hold.
const uint AHEAD = ALIGNED ? MOST_AHEAD : 1;

RESULT(float, result);
INPUT(1, float, queries);
INPUT(2, uint, key_1);
INPUT(2, uvec2, key_2);
INPUT(2, uvec4, key_4);
INPUT(3, uint, value_1);
INPUT(3, uvec2, value_2);
INPUT(3, uvec4, value_4);
INPUT(4, int, positions);
INPUT(5, uint, sequences);
INPUT(6, int, lengths);
INPUT(7, uint, pages);

const uint FOURS = QUERIES / 4; // a vec4 of scores holds four queries
const uint FOLDERS = 16;        // invocations that reduce each four's scores
const uint NONE = 0xffffffffu;
const float LOWEST = -3e38;

shared vec4 tile_queries[QUERY_FLOATS / 4];
shared vec4 exchange[4 * THREADS];
shared vec4 folded[4 * FOLDERS], highest[4];
shared uvec2 tile_keys[THREADS]; // its block or NONE, and a bit for each query that sees it
shared uvec3 spans[QUERIES];     // first, end, and the sequence or NONE

vec4 sums[QUERIES];
vec4 own_highest = vec4(LOWEST), own_total = vec4(0); // a folder's, for its four queries
uvec4 spoiled = uvec4(0); // for each column of the sums, a bit for each query

#define LOAD(width, at) (is_key ? key_##width[(at) / width] : value_##width[(at) / width])

float load_half(bool is_key, uint at, uint index) {
    return unpackHalf2x16(LOAD(1, at + index / 2) >> index % 2 * 16).x;
}

// Four columns of a key or a value; zero past the last.
vec4 load_four(bool is_key, uint block, uint token, uint col) {
    uint type = is_key ? KEY_TYPE : VALUE_TYPE, size = is_key ? args.key_size : args.value_size;
    uint at = frame.at[is_key ? 2 : 3] + block * block_words(type, size);
    uint place = place_in_block(is_key, ALIGNED ? size / 4 * 4 : size, token, col);
    if (type == STATE_Q8)
        return unpack_bytes(LOAD(1, at + place / 4)) *
               load_half(is_key, at, step_in_block(size, token, col));
    if (ALIGNED)
        return type == STATE_F32 ? uintBitsToFloat(LOAD(4, at + place))
                                 : unpack_halves(LOAD(2, at + place / 2));
    vec4 four = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++)
        if (col + i < size)
            four[i] = type == STATE_F32 ? uintBitsToFloat(LOAD(1, at + place + i))
                                        : load_half(is_key, at, place + i);
    return four;
}

uint group_size() {
    return args.heads / args.kv_heads;
}

uint token_of(uint query) {
    return (gl_WorkGroupID.x * QUERIES + query) / group_size();
}

uint head_of(uint query) {
    return gl_WorkGroupID.y * group_size() + (gl_WorkGroupID.x * QUERIES + query) % group_size();
}

// As attention_span in graph.h, in 32 bits.
uvec3 span_of(uint token) {
    const uvec3 nothing = uvec3(0, 0, NONE);
    if (token >= rows_now()) return nothing;
    uint sequence = sequences[row_at(5, token)];
    if (!check_index(sequence, count_now(args.sequences))) return nothing;
    int position = positions[row_at(4, token)], end = lengths[row_at(6, sequence)];
    int window = int(args.window), reach = args.causal != 0 ? 1 : window;
    int first = window != 0 && position >= window ? position - window + 1 : 0;
    if (reach != 0 && position <= 0x7fffffff - reach) end = min(end, position + reach);
    if (first >= end || !check_index(uint(end - 1) / PAGE_TOKENS, args.table_pages)) return nothing;
    return uvec3(first, end, sequence);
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
        if (span.z == sequence && position >= span.x && position < span.y) seen |= 1u << q;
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

// Writes the four queries whose sums are in `exchange`. A split's part of a head is its sums, its
// highest score and its total.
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
        uint head = head_of(first_query + q), to = row_at(0, token);
        if (args.splits == 1) {
            result[to + head * size + col] = total[q] == 0 ? 0 : sum / total[q];
            continue;
        }
        to += (head * args.splits + gl_WorkGroupID.z) * (size + 2);
        result[to + col] = sum;
        if (col != 0) continue;
        result[to + size] = peak[q];
        result[to + size + 1] = total[q];
    }
}

void main() {
    uint id = gl_LocalInvocationID.x;
    if (token_of(0) >= rows_now()) return;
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
