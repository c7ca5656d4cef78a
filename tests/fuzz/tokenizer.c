/* A vocabulary as tokenizer_of_lines takes it, an empty line, and a text. */
#include "fuzz/support/fuzz.h"
#include "text/tokenize/vocab.h"
#include "text/utf8.h"

static bool has(slice text, const char *part) {
    return memmem(text.data, text.size, part, strlen(part));
}

/* A merge joins spellings, and only in ASCII is a user-defined token's also its bytes. */
static bool spells_bytes_alike(const tokenizer *tok) {
    for (token_id id = 0; id < (token_id)tokenizer_describe(tok)->vocab_size; id++) {
        slice piece = tokenizer_piece(tok, id, true);
        for (size_t i = 0; tokenizer_kind(tok, id) == TOKEN_USER_DEFINED && i < piece.size; i++)
            if ((uint8_t)piece.data[i] >= 0x80) return false;
    }
    return true;
}

/* SentencePiece marks each space, and only the mark's own token turns back into one. */
static bool marks_spaces_alike(slice lines, slice text) {
    slice rest = lines;
    return !slice_is(take_until(&rest, "\n"), "llama") ||
           (has(lines, "\n1" SPACE_MARK "\n") && !has(text, SPACE_MARK));
}

static void check_stream(slice text) {
    utf8_stream stream = {0};
    strbuf out = {0};
    for (size_t at = 0; at < text.size; at++) {
        utf8_stream_push(&stream, (slice){text.data + at, 1}, &out);
        MUST(out.size + stream.held_size == at + 1);
    }
    utf8_stream_flush(&stream, &out);
    MUST(slice_equal(strbuf_slice(&out), text));
    strbuf_free(&out);
}

void fuzz_one(slice input) {
    slice lines = take_until(&input, "\n\n");
    tokenizer *tok = tokenizer_of_lines(lines);
    if (!tok) return;
    bool is_lossless = !slice_starts_with(lines, slice_of("!")) &&
                       utf8_valid_size(lines) == lines.size && spells_bytes_alike(tok) &&
                       marks_spaces_alike(lines, input);
    check_tokenizer(tok, input, is_lossless);
    check_stream(input);
    tokenizer_free(tok);
}
