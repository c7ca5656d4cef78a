#include "text/tokenize/wordpiece.h"

#include <utf8proc.h>

#include "text/utf8.h"

/* A longer word is unknown. */
enum { MAX_WORD_CHARACTERS = 100, MARK_SIZE = sizeof SPACE_MARK - 1 };

typedef struct {
    char text[MARK_SIZE + 4 * MAX_WORD_CHARACTERS];
    size_t size, characters;
} word;

keel_status wordpiece_load(wordpiece *model, const gguf_file *file, token_id unknown,
                           keel_error *err) {
    model->unknown = unknown;
    TRY(gguf_get_bool_or(file, TOKENIZER_KEY("normalizer.lowercase"), true, &model->lowers_case,
                         err));
    return gguf_get_bool_or(file, TOKENIZER_KEY("normalizer.strip_accents"), model->lowers_case,
                            &model->strips_accents, err);
}

/* False if some part of the word starts with no token. */
static bool emit_pieces(const word *w, encoder *enc) {
    for (size_t start = 0, end; start < w->size; start = end) {
        token_id token = NO_TOKEN;
        for (end = w->size; end > MAX(start, MARK_SIZE); end--) {
            if (end < w->size && (w->text[end] & 0xc0) == 0x80) continue;
            token = vocab_find_text(enc->vocab, (slice){w->text + start, end - start});
            if (token != NO_TOKEN) break;
        }
        if (token == NO_TOKEN) return false;
        encoder_emit(enc, token);
    }
    return true;
}

static void end_word(const wordpiece *model, word *w, encoder *enc) {
    size_t before = enc->tokens->count;
    if (w->characters && (w->characters > MAX_WORD_CHARACTERS || !emit_pieces(w, enc))) {
        enc->tokens->count = before;
        encoder_emit(enc, model->unknown);
    }
    w->size = MARK_SIZE;
    w->characters = 0;
}

/* The ranges are the `tokenizers` library's, which differ a little from Unicode's blocks. */
static bool is_ideograph(int32_t code) {
    static const int32_t ranges[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < COUNT_OF(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1]) return true;
    return false;
}

/* All of ASCII's symbols count as punctuation. */
static bool is_own_word(int32_t code, utf8proc_category_t category) {
    utf8proc_category_t last = code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
    return (category >= UTF8PROC_CATEGORY_PC && category <= last) || is_ideograph(code);
}

static void append(word *w, int32_t code) {
    if (++w->characters <= MAX_WORD_CHARACTERS)
        w->size += (size_t)utf8proc_encode_char(code, (uint8_t *)w->text + w->size);
}

static void add_character(const wordpiece *model, int32_t code, word *w, encoder *enc) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    utf8proc_category_t category = utf8proc_category(code);
    if (model->strips_accents && category == UTF8PROC_CATEGORY_MN) return;
    bool is_alone = is_own_word(code, category);
    if (is_alone) end_word(model, w, enc);
    append(w, model->lowers_case ? utf8proc_tolower(code) : code);
    if (model->lowers_case && code == DOTTED_CAPITAL_I) append(w, DOT_ABOVE);
    if (is_alone) end_word(model, w, enc);
}

static bool is_space(int32_t code, utf8proc_category_t category) {
    return code == '\t' || code == '\n' || code == '\r' ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

void wordpiece_encode(const wordpiece *model, slice text, encoder *enc) {
    enum { REPLACEMENT = 0xfffd, MAX_PARTS = 4 };
    word w = {SPACE_MARK, MARK_SIZE, 0};
    for (size_t at = 0; at < text.size;) {
        uint32_t read = REPLACEMENT;
        size_t size = utf8_decode((slice){text.data + at, text.size - at}, &read);
        at += MAX(size, 1);
        int32_t code = size ? (int32_t)read : REPLACEMENT, parts[MAX_PARTS] = {code};
        utf8proc_category_t category = utf8proc_category(code);
        if (is_space(code, category)) {
            end_word(model, &w, enc);
        } else if (category < UTF8PROC_CATEGORY_CC && code != REPLACEMENT) {
            utf8proc_ssize_t count = 1;
            if (model->strips_accents && code >= 0x80)
                count = utf8proc_decompose_char(code, parts, MAX_PARTS, UTF8PROC_DECOMPOSE, NULL);
            for (int i = 0; i < MIN(count, MAX_PARTS); i++) add_character(model, parts[i], &w, enc);
        }
    }
    end_word(model, &w, enc);
}
