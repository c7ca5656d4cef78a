// The blocks of the context that each token attends to, in two dispatches. In the first, an invocation
// scores one of them for one token. In the second, a workgroup finds the token's lowest chosen score
// seven bits at a time, and sets the bits.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "states.glsl"

layout(local_size_x = THREADS) in;

RESULT(uint, result);
INPUT(1, float, queries);
INPUT(2, uint, keys);
INPUT(3, int, positions);
INPUT(4, uint, sequences);
INPUT(5, uint, pages);
UPDATED(6, uint, ranks);

const bool CHOOSES = MODE != 0;

shared uint counts[THREADS];
shared uvec2 found;

uint token, whole; // the blocks that end by the token

float key_number(uint block, uint place) {
    uint at = row_at(2, 0) + block * block_words(VALUE_TYPE, args.key_size);
    if (VALUE_TYPE == STATE_F32) return uintBitsToFloat(keys[at + place]);
    return unpackHalf2x16(keys[at + place / 2] >> place % 2 * 16).x;
}

float score_block(uint sequence, uint block) {
    uint last = (block + 1) * args.block_size - 1, size = args.key_size;
    uint page = pages[row_at(5, sequence) + last / PAGE_TOKENS];
    if (!check_index(page, args.state_pages)) return 0;
    float score = 0;
    for (uint first = 0; first < args.heads; first += 4) {
        uvec4 at = row_at(1, token) + min(first + uvec4(0, 1, 2, 3), args.heads - 1) * size;
        vec4 dots = vec4(0);
        for (uint col = 0; col < size; col++, at++)
            dots += key_number(page, place_in_block(false, size, last % PAGE_TOKENS, col)) *
                    vec4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
        [[unroll]] for (uint h = 0; h < 4; h++)
            if (first + h < args.heads) score -= at_most(-dots[h], 0);
    }
    return score;
}

uint rank_of(uint block) {
    return ranks[row_at(6, token) + block];
}

// The rank key of the worst block that is chosen. `wanted` becomes how many of its equals are.
uint find_threshold(inout uint wanted) {
    uint id = gl_LocalInvocationID.x, threshold = 0, known = 0;
    [[dont_unroll]] for (int shift = 28; shift >= 0; shift -= 7) {
        counts[id] = 0;
        barrier();
        for (uint block = id; block < whole; block += THREADS) {
            uint key = rank_of(block);
            if ((key & known) == threshold) atomicAdd(counts[key >> shift & THREADS - 1], 1);
        }
        barrier();
        uint above = 0;
        for (uint digit = id + 1; digit < THREADS; digit++) above += counts[digit];
        if (above < wanted && wanted <= above + counts[id]) found = uvec2(id, wanted - above);
        barrier();
        threshold |= found.x << shift;
        wanted = found.y;
        known = ~0u << shift;
    }
    return threshold;
}

// Each invocation takes neighbouring words, so that of equal blocks the first are chosen.
void choose_blocks(uint has_tail) {
    uint id = gl_LocalInvocationID.x, wanted = args.used, equals = 0, threshold = 0;
    if (whole > wanted) threshold = find_threshold(wanted);
    uint words = (whole + has_tail + 31) / 32, share = (words + THREADS - 1) / THREADS;
    uint first = id * share, end = min(first + share, words);
    for (uint block = 32 * first; block < min(32 * end, whole); block++)
        equals += uint(rank_of(block) == threshold);
    counts[id] = equals;
    barrier();
    equals = 0;
    for (uint other = 0; other < id && first < end; other++) equals += counts[other];
    for (uint word = first; word < end; word++) {
        uint bits = whole / 32 == word ? has_tail << whole % 32 : 0;
        for (uint block = 32 * word; block < min(32 * word + 32, whole); block++) {
            uint key = rank_of(block);
            if (key > threshold || (key == threshold && equals++ < wanted)) bits |= 1u << block % 32;
        }
        result[row_at(0, token) + word] = bits;
    }
    uint all_words = (args.table_pages + args.block_size - 1) / args.block_size;
    for (uint word = words + id; word < all_words; word += THREADS) result[row_at(0, token) + word] = 0;
}

void main() {
    token = gl_WorkGroupID.y;
    if (token >= rows_now()) return;
    int position = positions[row_at(3, token)];
    uint sequence = sequences[row_at(4, token)], seen = 0;
    if (check_index(sequence, count_now(args.sequences)) && position >= 0 &&
        check_index(uint(position) / PAGE_TOKENS, args.table_pages))
        seen = uint(position) + 1;
    whole = seen / args.block_size;
    if (CHOOSES) {
        choose_blocks(uint(seen % args.block_size != 0));
        return;
    }
    for (uint block = gl_GlobalInvocationID.x; block < whole; block += gl_NumWorkGroups.x * THREADS)
        ranks[row_at(6, token) + block] = rank_key(floatBitsToUint(score_block(sequence, block)));
}
