#include "text/grammar/piece_index.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "text/grammar/readings.h"

enum { MAX_GROUPED_LENGTH = 16, MAX_FRONT = 32, MAX_PIECE_SIZE = (1 << 24) - 1 };

/* An alphabet is a list of forms, and a form has the lowest and highest value of each byte. */
#define JSON_ASCII "!!", "#[", "]~"
#define TAIL "\x80\xbf"
/* Not the blocks that hold spaces and line breaks, which a pattern's \S and dot leave out. */
#define SCRIPTS                                                                                 \
    "\xc3\xdf" TAIL, "\xe0\xe0\xa0\xbf" TAIL, "\xe1\xe1\x9b\xbf" TAIL, "\xe3\xe3\x81\xbf" TAIL, \
        "\xe4\xec" TAIL TAIL, "\xed\xed\x80\x9f" TAIL
static const char *const alphabets[ALPHABET_COUNT][11] = {
    {"az"},       {"az", "  "},       {"az", "AZ"},          {"az", "AZ", "  "},
    {JSON_ASCII}, {JSON_ASCII, "  "}, {JSON_ASCII, SCRIPTS}, {JSON_ASCII, SCRIPTS, "  "},
};

/* The size of the character of that form with which `text` starts, or 0. */
static size_t match_form(const uint8_t *form, slice text) {
    size_t size = 0;
    for (; *form; form += 2, size++)
        if (size == text.size || (uint8_t)text.data[size] < form[0] ||
            (uint8_t)text.data[size] > form[1])
            return 0;
    return size;
}

/* In characters, or 0 if the piece does not belong in the alphabet's group. */
static size_t length_in(const char *const *alphabet, slice piece) {
    size_t length = 0;
    for (; piece.size; length++) {
        size_t size = 0;
        for (const char *const *form = alphabet; *form && !size; form++)
            size = match_form((const uint8_t *)*form, piece);
        if (!size || length == MAX_GROUPED_LENGTH) return 0;
        piece = (slice){piece.data + size, piece.size - size};
    }
    return length;
}

typedef struct {
    slice text;
    token_id token;
    uint32_t group;
} sorted_piece;

static int compare_pieces(const void *left, const void *right) {
    const sorted_piece *a = left, *b = right;
    if (a->group != b->group) return (int)a->group - (int)b->group;
    int order = memcmp(a->text.data, b->text.data, MIN(a->text.size, b->text.size));
    return order ? order : (a->text.size > b->text.size) - (a->text.size < b->text.size);
}

static uint32_t choose_group(piece_index *pieces, slice text, token_id token) {
    uint32_t group = 0;
    size_t length = 0;
    while (group < ALPHABET_COUNT && !(length = length_in(alphabets[group], text))) group++;
    for (; length && length <= MAX_GROUPED_LENGTH; length++)
        mask_add(pieces->groups[group].masks + (length - 1) * pieces->word_count, token);
    return group == SHORT_PIECES && text.size > MAX_GROUPED_LENGTH ? LONG_PIECES : group;
}

/* Of two tokens with the same bytes, the second gets a last node of its own. */
static bool add_to_trie(piece_group *group, sorted_piece piece, slice previous) {
    size_t depth = 0;
    while (depth < MIN(previous.size, piece.text.size - 1) &&
           previous.data[depth] == piece.text.data[depth])
        depth++;
    if (!RESERVE(group->trie, group->capacity, group->count + piece.text.size)) return false;
    for (; depth < piece.text.size; depth++)
        group->trie[group->count++] =
            (trie_node){.token = depth + 1 == piece.text.size ? piece.token : NO_TOKEN,
                        .depth = (uint32_t)depth,
                        .byte = (uint8_t)piece.text.data[depth]};
    return true;
}

static void link_trie(piece_group *group) {
    for (size_t i = group->count; i-- > 0;) {
        size_t past = i + 1;
        while (past < group->count && group->trie[past].depth > group->trie[i].depth)
            past = group->trie[past].past;
        group->trie[i].past = (uint32_t)past;
    }
}

static bool separates(slice text) {
    const char *equals = text.size ? memchr(text.data, '=', text.size) : NULL;
    return (text.size && memchr(text.data, ',', text.size)) ||
           (equals && memchr(equals, '>', text.size - (size_t)(equals - text.data)));
}

static bool fill(piece_index *pieces, sorted_piece *sorted) {
    const tokenizer *tok = pieces->tok;
    for (size_t i = 0; i < ALPHABET_COUNT; i++) {
        pieces->groups[i].masks = NEW_ARRAY(uint32_t, MAX_GROUPED_LENGTH * pieces->word_count);
        if (!pieces->groups[i].masks) return false;
    }
    size_t count = 0;
    for (token_id id = 0; id < (token_id)tokenizer_describe(tok)->vocab_size; id++) {
        slice text = tokenizer_piece(tok, id, false);
        if (tokenizer_is_end(tok, id) || text.size > MAX_PIECE_SIZE) continue;
        if (text.size)
            sorted[count++] = (sorted_piece){text, id, choose_group(pieces, text, id)};
        else if (!token_list_append(&pieces->textless, &id, 1))
            return false;
        if (separates(text) && !token_list_append(&pieces->separating, &id, 1)) return false;
        pieces->longest = MAX(pieces->longest, text.size);
    }
    qsort(sorted, count, sizeof *sorted, compare_pieces);
    for (size_t i = 0; i < count; i++) {
        piece_group *group = &pieces->groups[sorted[i].group];
        if (!add_to_trie(group, sorted[i], group->count ? sorted[i - 1].text : (slice){0}))
            return false;
    }
    for (size_t i = 0; i < GROUP_COUNT; i++) link_trie(&pieces->groups[i]);
    return true;
}

keel_status piece_index_create(const tokenizer *tok, piece_index **created, keel_error *err) {
    size_t size = tokenizer_describe(tok)->vocab_size;
    piece_index *pieces = NEW(piece_index);
    sorted_piece *sorted = NEW_ARRAY(sorted_piece, size);
    if (pieces) *pieces = (piece_index){.tok = tok, .word_count = ceil_div(size, MASK_WORD_BITS)};
    bool filled = pieces && sorted && fill(pieces, sorted);
    mem_free(sorted);
    if (!filled) {
        piece_index_free(pieces);
        return FAIL_MEMORY(err, "the index of the vocabulary");
    }
    *created = pieces;
    return KEEL_OK;
}

void piece_index_free(piece_index *pieces) {
    if (!pieces) return;
    for (size_t i = 0; i < GROUP_COUNT; i++) {
        mem_free(pieces->groups[i].trie);
        mem_free(pieces->groups[i].masks);
    }
    token_list_free(&pieces->textless);
    token_list_free(&pieces->separating);
    mem_free(pieces);
}

/* The states that all the texts of some length lead to. */
typedef struct {
    set_id states[MAX_FRONT];
    size_t count;
    bool some_died, overflowed;
} front;

static void add_state(front *f, set_id state) {
    f->some_died |= state == DEAD;
    if (state == DEAD) return;
    for (size_t i = 0; i < f->count; i++)
        if (f->states[i] == state) return;
    f->overflowed |= f->count == MAX_FRONT;
    if (!f->overflowed) f->states[f->count++] = state;
}

static void follow_form(automaton *a, set_id state, const uint8_t *form, front *next) {
    set_id last = NOT_YET_KNOWN;
    for (unsigned byte = form[0]; byte <= form[1]; byte++) {
        set_id moved = automaton_move(a, state, (uint8_t)byte);
        if (moved == last) continue;
        last = moved;
        if (form[2] && moved != DEAD)
            follow_form(a, moved, form + 2, next);
        else
            add_state(next, moved);
    }
}

/* Whether the state takes all the alphabet's texts up to `length`, and no longer grouped one. */
static bool takes_by_length(automaton *a, set_id state, const char *const *alphabet,
                            size_t *length) {
    front now = {{state}, 1, false, false};
    for (*length = 0; *length < MAX_GROUPED_LENGTH; ++*length) {
        front next = {0};
        for (size_t i = 0; i < now.count; i++)
            for (const char *const *form = alphabet; *form; form++)
                follow_form(a, now.states[i], (const uint8_t *)*form, &next);
        if (next.some_died || next.overflowed) return next.count == 0;
        if (memcmp(next.states, now.states, sizeof now.states) == 0) break;
        now = next;
    }
    *length = MAX_GROUPED_LENGTH;
    return true;
}

static void walk(const piece_group *group, automaton *a, set_id *path, uint32_t *mask) {
    for (size_t i = 0; i < group->count;) {
        trie_node node = group->trie[i];
        set_id next = automaton_move(a, path[node.depth], node.byte);
        if (next == DEAD) {
            i = node.past;
            continue;
        }
        path[node.depth + 1] = next;
        /* With no branch: whether a token ends at a node cannot be predicted. */
        uint32_t ends = node.token != NO_TOKEN, id = (uint32_t)node.token & -ends;
        mask[id / MASK_WORD_BITS] |= ends << id % MASK_WORD_BITS;
        i++;
    }
}

void piece_index_match(const piece_index *pieces, automaton *a, set_id state, set_id *path,
                       uint32_t *mask) {
    set_id blurred = automaton_blur(a, state, MAX_GROUPED_LENGTH + 1);
    for (size_t i = 0, length; i < GROUP_COUNT; i++) {
        const piece_group *group = &pieces->groups[i];
        path[0] =
            i == LONG_PIECES ? automaton_blur(a, state, (uint32_t)pieces->longest + 1) : blurred;
        if (i >= ALPHABET_COUNT || !takes_by_length(a, blurred, alphabets[i], &length)) {
            walk(group, a, path, mask);
        } else if (length) {
            const uint32_t *ready = group->masks + (length - 1) * pieces->word_count;
            for (size_t word = 0; word < pieces->word_count; word++) mask[word] |= ready[word];
        }
    }
}
