#include "text/grammar/repeats.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/grammar/characters.h"

/* Past these, a token is taken to have a way on. If it has none, the request fails. */
enum { MAX_LOOKAHEAD_DEPTH = 200, MAX_LOOKAHEAD_STEPS = 1 << 14 };

typedef struct {
    repeat_filter *f;
    automaton *a;
} reader;

static uint64_t combine(uint64_t hash, uint64_t more) {
    return mix_bits(hash * 0x9e3779b97f4a7c15 + more + 1);
}

static uint32_t *slot_for(const repeat_filter *f, uint64_t hash) {
    for (uint64_t at = hash;; at++) {
        uint32_t *slot = &f->table[at & (f->table_size - 1)];
        if (!*slot || f->hashes[*slot - 1] == hash) return slot;
    }
}

/* Returns whether the hash is new. */
static bool record(reader r, text_cursor *c, uint64_t hash) {
    repeat_filter *f = r.f;
    if (f->indexed && *slot_for(f, hash)) return false;
    for (size_t i = f->indexed; i < c->hash_count; i++)
        if (f->hashes[i] == hash) return false;
    if (automaton_require(r.a, RESERVE(f->hashes, f->hash_capacity, c->hash_count + 1),
                          KEEL_ERROR_MEMORY))
        f->hashes[c->hash_count++] = hash;
    return true;
}

/* Whether what is read here is compared with anything. */
static bool is_watched(const text_cursor *c) {
    return c->inside == IN_TAG || c->scope.in_item || (c->scope.distinct && c->scope.wants_key);
}

/* A string that is new makes all that holds it new. */
static bool may_repeat(const text_cursor *c) {
    return is_watched(c) && (c->inside == IN_NOTHING || c->is_known);
}

/* Each of these returns false for a repeat. */

static bool end_value(reader r, text_cursor *c, uint64_t hash) {
    json_scope *s = &c->scope;
    if (s->wants_key) {
        s->key = hash;
        s->wants_key = false;
    } else if (s->is_object) {
        s->hash += combine(s->key, hash); /* the order of members does not count */
        return true;
    } else {
        s->hash = combine(s->hash, hash);
        c->item_count += s->distinct && !(s->parent && r.f->scopes[s->parent - 1].in_item);
    }
    return !s->distinct || record(r, c, combine(s->id, hash));
}

static bool end_word(reader r, text_cursor *c) {
    if (!c->word_size) return true;
    c->word[c->word_size] = '\0';
    c->word_size = 0;
    double number = strtod(c->word, NULL) + 0.0; /* -0 is 0 */
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return end_value(r, c, combine(c->word[0] >= 'a' ? (uint8_t)c->word[0] : 0, bits));
}

static bool close_scope(reader r, text_cursor *c) {
    if (!end_word(r, c)) return false;
    json_scope closed = c->scope;
    c->scope = closed.parent ? r.f->scopes[closed.parent - 1] : (json_scope){0};
    return !closed.parent || end_value(r, c, combine(closed.is_object ? '{' : '[', closed.hash));
}

static void open_scope(reader r, text_cursor *c, bool is_object, bool distinct) {
    repeat_filter *f = r.f;
    uint32_t parent = 0;
    if (c->scope.is_open &&
        automaton_require(r.a, RESERVE(f->scopes, f->scope_capacity, c->scope_count + 1),
                          KEEL_ERROR_MEMORY)) {
        f->scopes[c->scope_count] = c->scope;
        parent = ++c->scope_count;
    }
    c->scope = (json_scope){.id = mix_bits(++c->serial),
                            .parent = parent,
                            .is_open = true,
                            .is_object = is_object,
                            .distinct = distinct,
                            .wants_key = is_object,
                            .in_item = c->scope.in_item || (distinct && !is_object)};
}

static void start_text(text_cursor *c, bool is_tag) {
    c->inside = is_tag ? IN_TAG : IN_STRING;
    c->text = '"';
    c->is_known = true;
    c->escape_size = 0;
}

static void add_to_text(reader r, text_cursor *c, uint8_t byte) {
    if (!is_watched(c)) return;
    c->text = combine(c->text, byte);
    c->is_known = !record(r, c, c->text);
}

static void read_escape(reader r, text_cursor *c, char byte) {
    static const char letters[] = "bfnrt", codes[] = "\b\f\n\r\t";
    if (c->escape_size++ == 1) {
        c->code = 0;
        if (byte == 'u') return;
        const char *letter = byte ? strchr(letters, byte) : NULL;
        c->code = (uint8_t)(letter ? codes[letter - letters] : byte);
    } else {
        uint32_t digit;
        take_hex(&(slice){&byte, 1}, 1, &digit);
        c->code = c->code << 4 | digit;
        if (c->escape_size < 6) return;
    }
    c->escape_size = 0;
    if (c->code >> 10 == 0x36) {
        c->before = c->code;
        return;
    }
    if (c->code >> 10 == 0x37) c->code = 0x10000 + ((c->before & 0x3ff) << 10 | (c->code & 0x3ff));
    uint8_t bytes[4];
    utf8proc_ssize_t size = utf8proc_encode_char((int32_t)c->code, bytes);
    for (utf8proc_ssize_t i = 0; i < size; i++) add_to_text(r, c, bytes[i]);
}

/* The reading in which this was JSON has died. */
static void leave_json(text_cursor *c) {
    c->scope = (json_scope){0};
    c->inside = IN_NOTHING;
    c->word_size = 0;
}

static bool read_string(reader r, text_cursor *c, uint8_t byte) {
    if (byte == '\n') {
        leave_json(c);
    } else if (c->escape_size) {
        read_escape(r, c, (char)byte);
    } else if (byte == '\\') {
        c->escape_size = 1;
    } else if (byte != '"') {
        add_to_text(r, c, byte);
    } else {
        c->inside = IN_NOTHING;
        return end_value(r, c, c->text);
    }
    return true;
}

static bool read_tag(reader r, text_cursor *c, uint8_t byte) {
    if (byte != '>') {
        add_to_text(r, c, byte);
        return true;
    }
    c->inside = IN_NOTHING;
    return record(r, c, combine(c->tags, c->text));
}

static bool read_between_strings(reader r, text_cursor *c, uint8_t byte) {
    if (byte == ']' || byte == '}') return close_scope(r, c);
    if (byte == ',') {
        if (!end_word(r, c)) return false;
        c->scope.wants_key = c->scope.is_object;
    } else if (byte == '"') {
        start_text(c, false);
    } else if (byte == '<') {
        leave_json(c);
    } else if (byte > ' ' && byte != ':' && c->scope.in_item && c->word_size < sizeof c->word - 1) {
        c->word[c->word_size++] = (char)byte;
    }
    return true;
}

/* If the grammar does not take the byte, that is no repeat: the state becomes DEAD. */
static bool read_byte(reader r, text_cursor *c, uint8_t byte) {
    c->state = automaton_move(r.a, c->state, byte);
    if (c->state == DEAD) return true;
    unsigned traits = r.a->traits[c->state];
    if (traits & TRAIT_TAGS) c->tags = mix_bits(++c->serial);
    if (traits & TRAIT_TAG) {
        leave_json(c);
        start_text(c, true);
        return true;
    }
    if (c->inside != IN_NOTHING) return (c->inside == IN_TAG ? read_tag : read_string)(r, c, byte);
    if (byte != '[' && byte != '{') return !c->scope.is_open || read_between_strings(r, c, byte);
    bool distinct = traits & TRAIT_DISTINCT;
    if (distinct || c->scope.is_open) open_scope(r, c, byte == '{', distinct);
    return true;
}

static bool read_text(reader r, text_cursor *c, slice text) {
    for (size_t i = 0; i < text.size && c->state != DEAD; i++)
        if (!read_byte(r, c, (uint8_t)text.data[i])) return false;
    return true;
}

static void index_hashes(repeat_filter *f, size_t from) {
    if (!f->table) return;
    if (!from) memset(f->table, 0, f->table_size * sizeof *f->table);
    for (f->indexed = from; f->indexed < f->cursor.hash_count; f->indexed++)
        *slot_for(f, f->hashes[f->indexed]) = (uint32_t)f->indexed + 1;
}

bool repeats_accept(repeat_filter *f, automaton *a, set_id state, slice text) {
    if (!repeats_matter(a)) return true;
    f->cursor.state = state;
    if (!read_text((reader){f, a}, &f->cursor, text)) return false;
    size_t from = f->indexed, size = MAX(f->table_size, 64);
    while (size < 2 * (size_t)f->cursor.hash_count) size *= 2;
    if (size > f->table_size) {
        uint32_t *table = NEW_ARRAY(uint32_t, size);
        if (!table) return automaton_require(a, false, KEEL_ERROR_MEMORY);
        mem_free(f->table);
        f->table = table;
        f->table_size = size;
        from = 0;
    }
    index_hashes(f, from);
    return true;
}

/* Whether some text ends the key or item at `c` with no repeat. An enum, a short range or a fixed
 * length may leave none. */
static bool has_way_on(reader r, const text_cursor *c, uint32_t item_count, size_t depth) {
    static const char closers[] = "\"]},";
    if (!may_repeat(c) || c->item_count != item_count) return true;
    if (depth == MAX_LOOKAHEAD_DEPTH || !r.f->steps_left) return true;
    r.f->steps_left--;
    /* JSON needs no white space, and the closers are likeliest to do. */
    unsigned lowest = c->inside == IN_NOTHING ? '!' : ' ', count = sizeof closers - 1;
    for (unsigned i = 0; i < count + 256 - lowest; i++) {
        uint8_t byte = (uint8_t)(i < count ? (unsigned)closers[i] : i - count + lowest);
        if (automaton_move(r.a, c->state, byte) == DEAD || (i >= count && strchr(closers, byte)))
            continue;
        text_cursor next = *c;
        if (read_byte(r, &next, byte) && has_way_on(r, &next, item_count, depth + 1)) return true;
    }
    return false;
}

static bool is_in(const uint32_t *mask, token_id token) {
    return token != NO_TOKEN && mask[token / MASK_WORD_BITS] >> token % MASK_WORD_BITS & 1;
}

/* Follows the pieces for as long as they may repeat something. */
static void walk(reader r, const piece_group *group, uint32_t *mask) {
    repeat_filter *f = r.f;
    for (size_t i = 0; i < group->count;) {
        trie_node node = group->trie[i];
        if (!automaton_require(r.a, RESERVE(f->path, f->path_capacity, (size_t)node.depth + 1),
                               KEEL_ERROR_MEMORY))
            return;
        const text_cursor *before = node.depth ? &f->path[node.depth - 1] : &f->cursor;
        if (automaton_move(r.a, before->state, node.byte) == DEAD) {
            i = node.past;
            continue;
        }
        text_cursor *c = &f->path[node.depth];
        *c = *before;
        if (!read_byte(r, c, node.byte)) {
            for (; i < node.past; i++)
                if (group->trie[i].token != NO_TOKEN) mask_remove(mask, group->trie[i].token);
            continue;
        }
        if (is_in(mask, node.token) && !has_way_on(r, c, c->item_count, 0))
            mask_remove(mask, node.token);
        i = may_repeat(c) ? i + 1 : node.past;
    }
}

void repeats_remove(repeat_filter *f, automaton *a, set_id state, const piece_index *pieces,
                    uint32_t *mask) {
    reader r = {f, a};
    f->cursor.state = state;
    f->steps_left = MAX_LOOKAHEAD_STEPS;
    for (size_t i = 0; i < GROUP_COUNT && may_repeat(&f->cursor); i++)
        walk(r, &pieces->groups[i], mask);
    for (size_t i = 0; i < pieces->separating.count; i++) {
        token_id token = pieces->separating.ids[i];
        if (!is_in(mask, token)) continue;
        text_cursor c = f->cursor;
        if (!read_text(r, &c, tokenizer_piece(pieces->tok, token, false)) ||
            !has_way_on(r, &c, c.item_count, 0))
            mask_remove(mask, token);
    }
}

void repeats_set_start(repeat_filter *f) {
    f->start = f->cursor;
}

void repeats_restart(repeat_filter *f) {
    f->cursor = f->start;
    index_hashes(f, 0);
}

void repeats_free(repeat_filter *f) {
    mem_free(f->scopes);
    mem_free(f->hashes);
    mem_free(f->table);
    mem_free(f->path);
}
