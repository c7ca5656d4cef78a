// The frame of tiled attention. A workgroup takes 16 to 64 queries of one KV head, counted through
// the heads of its group and then the tokens, and keeps them in shared memory as F16. Each page
// passes through one buffer in chunks, first its keys and then its values, while the next chunk is
// loaded into registers if there are enough. Where the context is split, workgroup z takes a run of its pages.
//
// It takes only the usual case. A query of another sequence than the tile's last, or one that meets
// a bad index, an overflow or a NaN, gets a result that is not finite, and attention.comp then
// computes those.
//
// The shader that includes this defines key_place and the functions that follow it below.

#include "attention.glsl"

layout(local_size_x = THREADS) in;
layout(constant_id = CONSTANT_BATCH) const uint QUERIES = 16;
layout(constant_id = CONSTANT_KEY_SIZE) const uint KEY_SIZE = 128;
layout(constant_id = CONSTANT_VALUE_SIZE) const uint VALUE_SIZE = 128;
layout(constant_id = CONSTANT_AHEAD) const bool FETCHES_AHEAD = false;

// An octet is eight F16. Lines are padded, which keeps neighbouring ones in different banks.
const uint CHUNK_OCTETS = KEY_SIZE <= 64 && VALUE_SIZE <= 64 ? 8 : CHUNK_COLS / 8;
const uint KEY_CHUNKS = (KEY_SIZE / 8 + CHUNK_OCTETS - 1) / CHUNK_OCTETS;
const uint VALUE_CHUNKS = (VALUE_SIZE / 8 + CHUNK_OCTETS - 1) / CHUNK_OCTETS;
const uint QUERY_LINE = KEY_SIZE / 8 + 1, CHUNK_LINE = CHUNK_COLS / 8 + 1;
const uint SCORE_LINE = PAGE_TOKENS / 4 + 1, WEIGHT_LINE = PAGE_TOKENS / 4 + 2;

// A query's softmax is shared among some invocations, each with some fours of a page's places.
const uint PARTS = THREADS / QUERIES, OWN_FOURS = PAGE_TOKENS / 4 / PARTS;
const uint HELD = CHUNK_OCTETS * PAGE_TOKENS / THREADS;

// Weights are raised by e to this power, clear of F16's subnormals.
const float WEIGHT_LIFT = 8;

shared uvec4 tile_queries[QUERIES * QUERY_LINE], chunk[PAGE_TOKENS * CHUNK_LINE];
shared vec4 tile_scores[QUERIES * SCORE_LINE];
shared uvec2 tile_weights[QUERIES * WEIGHT_LINE];
shared float folds[THREADS], factors[QUERIES]; // what a query's sums must be multiplied by
shared uint tile_first, tile_end;

uint first_query, last_query;
uvec2 own_span;
float own_highest = LOWEST, own_total = 0;
bool is_spoiled;
uvec4 held[HELD];

// The place whose key is in a line of the chunk. Scores are in the order of the places.
uint key_place(uint line);
void clear_scores();
void add_scores(uint first_octet, uint octets);
void share_scores();
void clear_sums();
void add_values(uint index); // of the chunk; the sums are first multiplied by the factors
void write_sums();           // likewise

uint token_of(uint query) {
    return min(first_query + query, last_query) / group_size();
}

uint head_of(uint query) {
    return gl_WorkGroupID.y * group_size() + min(first_query + query, last_query) % group_size();
}

uint own_query() {
    return gl_LocalInvocationID.x % QUERIES;
}

// To the nearest, and NaN where too large; packHalf2x16 promises neither.
uvec2 to_halves(vec4 four) {
    if (largest_magnitude_bits(four) >= 0x477ff000u) return uvec2(0x7e007e00u);
    four = uintBitsToFloat(floatBitsToUint(four) + 0x1000u & ~0x1fffu);
    return uvec2(packHalf2x16(four.xy), packHalf2x16(four.zw));
}

uvec2 load_halves(bool is_key, uint block, uint token, uint col) {
    is_key = is_key || LATENT;
    if ((is_key ? KEY_TYPE : VALUE_TYPE) != STATE_F16)
        return to_halves(load_four(is_key, block, token, col));
    uint place = place_in_block(is_key, is_key ? KEY_SIZE : VALUE_SIZE, token, col);
    return LOAD(2, block_at(is_key, block) + place / 2);
}

// The line and octet of the chunk for an invocation's load i. Neighbours read neighbouring bytes.
uvec2 cell_of(bool is_key, uint i) {
    uint index = i * THREADS + gl_LocalInvocationID.x;
    return is_key || LATENT ? uvec2(index % PAGE_TOKENS, index / PAGE_TOKENS)
                            : uvec2(index / CHUNK_OCTETS, index % CHUNK_OCTETS);
}

uvec4 load_cell(bool is_key, uint page, uint index, uvec2 cell) {
    uint block = min(page, args.state_pages - 1) * args.kv_heads + gl_WorkGroupID.y;
    uint place = is_key ? key_place(cell.x) : cell.x;
    uint col = min(8 * (index * CHUNK_OCTETS + cell.y), (is_key ? KEY_SIZE : VALUE_SIZE) - 8);
    return uvec4(load_halves(is_key, block, place, col), load_halves(is_key, block, place, col + 4));
}

// A value that no query sees may be NaN, which a weight of zero would keep.
void share_cell(bool is_key, uint start, uvec2 cell, uvec4 octet) {
    bool is_kept = is_key || (start + cell.x >= tile_first && start + cell.x < tile_end);
    chunk[cell.x * CHUNK_LINE + cell.y] = is_kept ? octet : uvec4(0);
}

void fetch_chunk(bool is_key, uint page, uint index) {
    if (!FETCHES_AHEAD) return;
    [[unroll]] for (uint i = 0; i < HELD; i++)
        held[i] = load_cell(is_key, page, index, cell_of(is_key, i));
}

// The page starts at the position `start`.
void share_chunk(bool is_key, uint page, uint index, uint start) {
    if (FETCHES_AHEAD) {
        [[unroll]] for (uint i = 0; i < HELD; i++) share_cell(is_key, start, cell_of(is_key, i), held[i]);
        return;
    }
    [[dont_unroll]] for (uint i = 0; i < HELD; i++) {
        uvec2 cell = cell_of(is_key, i);
        share_cell(is_key, start, cell, load_cell(is_key, page, index, cell));
    }
}

void share_queries() {
    for (uint i = gl_LocalInvocationID.x; i < QUERIES * (KEY_SIZE / 8); i += THREADS) {
        uint query = i / (KEY_SIZE / 8), octet = i % (KEY_SIZE / 8);
        uint at = row_at(1, token_of(query)) + head_of(query) * KEY_SIZE + 8 * octet;
        vec4 low, high;
        [[unroll]] for (uint k = 0; k < 4; k++) low[k] = queries[at + k], high[k] = queries[at + 4 + k];
        tile_queries[query * QUERY_LINE + octet] = uvec4(to_halves(low), to_halves(high));
    }
}

// Returns the tile's sequence.
uint find_spans() {
    if (gl_LocalInvocationID.x == 0) tile_first = NONE, tile_end = 0;
    barrier();
    uint sequence = sequences[row_at(5, token_of(QUERIES))];
    uvec3 span = span_of(token_of(own_query()));
    is_spoiled = span.z != NONE && span.z != sequence;
    own_span = is_spoiled ? uvec2(0) : span.xy;
    if (own_span.y != 0) atomicMin(tile_first, span.x), atomicMax(tile_end, span.y);
    barrier();
    return sequence;
}

void score_page(uint page) {
    clear_scores();
    [[dont_unroll]] for (uint index = 0; index < KEY_CHUNKS; index++) {
        barrier();
        share_chunk(true, page, index, 0);
        if (index + 1 < KEY_CHUNKS)
            fetch_chunk(true, page, index + 1);
        else
            fetch_chunk(false, page, 0);
        barrier();
        add_scores(index * CHUNK_OCTETS, min(KEY_SIZE / 8 - index * CHUNK_OCTETS, CHUNK_OCTETS));
    }
    share_scores();
}

// Turns the scores of the page that starts at a position into weights.
void weigh_scores(uint start, bool is_sound) {
    uint query = own_query(), first = gl_LocalInvocationID.x / QUERIES * OWN_FOURS;
    vec4 scores[OWN_FOURS];
    float highest = LOWEST;
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++) {
        scores[f] = tile_scores[query * SCORE_LINE + first + f] * args.scale;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint position = start + 4 * (first + f) + i;
            bool is_seen = position >= own_span.x && position < own_span.y &&
                           has_chosen(token_of(query), position);
            if (is_seen && (!is_sound || magnitude_bits(scores[f][i]) >= magnitude_bits(1e30)))
                is_spoiled = true;
            if (MODE != 0) scores[f][i] = soft_capped(scores[f][i], args.soft_cap);
            if (!is_seen) scores[f][i] = LOWEST;
            highest = max(highest, scores[f][i]);
        }
    }
    folds[gl_LocalInvocationID.x] = highest;
    barrier();
    [[unroll]] for (uint part = 0; part < PARTS; part++)
        highest = max(highest, folds[part * QUERIES + query]);
    highest = max(highest - WEIGHT_LIFT, own_highest);
    float shrink = exp(own_highest - highest);
    own_highest = highest;
    own_total *= shrink;
    [[unroll]] for (uint f = 0; f < OWN_FOURS; f++) {
        vec4 weights = mix(exp(scores[f] - highest), vec4(0), equal(scores[f], vec4(LOWEST)));
        uvec2 halves = uvec2(packHalf2x16(weights.xy), packHalf2x16(weights.zw));
        // Summed as they were rounded, in whichever direction that was.
        own_total += dot(unpack_halves(halves), vec4(1));
        tile_weights[query * WEIGHT_LINE + first + f] = halves;
    }
    if (first == 0) factors[query] = shrink;
}

void add_page(uint start, uint page, uint next) {
    [[unroll]] for (uint index = 0; index < VALUE_CHUNKS; index++) {
        barrier();
        share_chunk(false, page, index, start);
        if (index + 1 < VALUE_CHUNKS)
            fetch_chunk(false, page, index + 1);
        else
            fetch_chunk(true, next, 0);
        if (index == 0) weigh_scores(start, page < args.state_pages);
        barrier();
        add_values(index);
    }
}

// Leaves the last factors, and writes the end of a split's part.
void finish_softmax() {
    uint query = gl_LocalInvocationID.x;
    barrier();
    folds[query] = is_spoiled ? NOT_A_NUMBER : own_total;
    barrier();
    if (query < QUERIES) {
        float total = 0, factor = 1;
        [[unroll]] for (uint part = 0; part < PARTS; part++) total += folds[part * QUERIES + query];
        if (args.splits == 1) {
            factor = magnitude_bits(total) == 0 ? 0 : 1 / (total + sink_weight(head_of(query), own_highest));
        } else if (first_query + query <= last_query) {
            uint at = part_at(token_of(query), head_of(query), gl_WorkGroupID.z) + VALUE_SIZE;
            result[at] = own_highest;
            result[at + 1] = total;
        }
        factors[query] = factor;
    }
    barrier();
}

void write_sum(uint query, uint col, float sum) {
    if (first_query + query > last_query || col >= VALUE_SIZE) return;
    uint token = token_of(query), head = head_of(query);
    uint at = args.splits == 1 ? row_at(0, token) + head * VALUE_SIZE
                               : part_at(token, head, gl_WorkGroupID.z);
    result[at + col] = sum;
}

// A few tokens are likely of different sequences, so each has tiles of its own. Otherwise the last
// queries see the most, and start first.
void main() {
    uint tile = gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x, count = rows_now() * group_size();
    first_query = tile * QUERIES;
    if (args.tiles_by_token != 0) {
        uint tiles = (group_size() + QUERIES - 1) / QUERIES;
        first_query = tile / tiles * group_size() + tile % tiles * QUERIES;
        count = min(count, (tile / tiles + 1) * group_size());
    }
    if (first_query >= count) return;
    last_query = min(first_query + QUERIES, count) - 1;
    share_queries();
    uint table = row_at(7, find_spans());
    uint end = (tile_end + PAGE_TOKENS - 1) / PAGE_TOKENS, first = min(tile_first / PAGE_TOKENS, end);
    uint share = (end - first + args.splits - 1) / args.splits;
    first += gl_WorkGroupID.z * share;
    end = min(end, first + share);
    clear_sums();
    uint page = first < end ? pages[table + first] : 0;
    fetch_chunk(true, page, 0);
    [[dont_unroll]] for (uint index = first; index < end; index++) {
        uint next = pages[table + min(index + 1, end - 1)];
        score_page(page);
        add_page(index * PAGE_TOKENS, page, next);
        page = next;
    }
    finish_softmax();
    if (args.splits == 1 || first < end) write_sums();
}
