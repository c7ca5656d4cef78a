#include "backend/cpu/chosen_blocks.h"

#include <string.h>

/* `count` is from 1. */
static uint32_t low_bits(size_t count) {
    return UINT32_MAX >> (32 - MIN(count, 32));
}

uint32_t chosen_in_page(chosen_blocks chosen, size_t page) {
    size_t start = page * PAGE_TOKENS, size = chosen.block_size;
    if (start >= chosen.end) return 0;
    uint32_t blocks = chosen.bits[start / size / 32] >> start / size % 32, places = 0;
    for (size_t at = 0; at < PAGE_TOKENS && blocks; at += size, blocks >>= 1)
        if (blocks & 1) places |= low_bits(size) << at;
    return places & low_bits(chosen.end - start);
}

size_t chosen_count(chosen_blocks chosen) {
    size_t whole = chosen.end / chosen.block_size, rest = chosen.end % chosen.block_size,
           blocks = 0;
    for (size_t first = 0; first < whole; first += 32)
        blocks += (size_t)__builtin_popcount(chosen.bits[first / 32] & low_bits(whole - first));
    return blocks * chosen.block_size +
           (rest && chosen.bits[whole / 32] >> whole % 32 & 1 ? rest : 0);
}

size_t chosen_list(chosen_blocks chosen, size_t skipped, size_t most, uint32_t *positions) {
    size_t blocks = ceil_div(chosen.end, chosen.block_size), count = 0;
    for (size_t first = 0; first < blocks && count < most; first += 32) {
        uint32_t word = chosen.bits[first / 32] & low_bits(blocks - first);
        for (; word && count < most; word &= word - 1) {
            if (skipped)
                skipped--;
            else
                positions[count++] = (uint32_t)((first + __builtin_ctz(word)) * chosen.block_size);
        }
    }
    return count;
}

void copy_places(tensor_type type, bool is_key, size_t size, size_t count, const uint8_t *from,
                 size_t from_place, uint8_t *to, size_t to_place) {
    size_t place = type_row_bytes(type, is_key ? 1 : size), bytes = count * place;
    from += from_place * place, to += to_place * place;
    size_t end = is_key ? size * PAGE_TOKENS * place : 1;
    /* The usual piece, four keys' halves, is one move. */
    if (is_key && bytes == 8)
        for (size_t at = 0; at < end; at += PAGE_TOKENS * place) memcpy(to + at, from + at, 8);
    else
        for (size_t at = 0; at < end; at += PAGE_TOKENS * place) memcpy(to + at, from + at, bytes);
}
