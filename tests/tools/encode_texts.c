/* encode_texts FILE [--plain] reads texts from standard input, each as its size in decimal, a
 * newline and its bytes. It prints the end tokens as one line, then a line of ids for each text.
 * With --plain it neither adds nor parses control tokens. */
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"
#include "text/tokenizer.h"

static void print_ids(const token_id *ids, size_t count) {
    for (size_t i = 0; i < count; i++) printf("%d ", ids[i]);
    putchar('\n');
}

static keel_status encode_each(const tokenizer *tok, strbuf *input, bool plain, keel_error *err) {
    TRY(file_read("/dev/stdin", GIB, input, err));
    print_ids(tokenizer_describe(tok)->end_tokens, tokenizer_describe(tok)->end_token_count);
    encode_options options = {.add_special = !plain, .parse_control = !plain};
    for (size_t at = 0; at < input->size;) {
        char *newline;
        size_t size = strtoul(input->data + at, &newline, 10);
        token_list tokens = {0};
        keel_status status =
            tokenizer_encode(tok, (slice){newline + 1, size}, options, &tokens, err);
        print_ids(tokens.ids, tokens.count);
        token_list_free(&tokens);
        TRY(status);
        at = (size_t)(newline + 1 - input->data) + size;
    }
    return KEEL_OK;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    keel_error err;
    gguf_file *file = NULL;
    tokenizer *tok = NULL;
    strbuf input = {0};
    bool failed = gguf_open(argv[1], &file, &err) || tokenizer_load(file, &tok, &err) ||
                  encode_each(tok, &input, argc > 2, &err);
    if (failed) fprintf(stderr, "%s\n", err.cause);
    strbuf_free(&input);
    tokenizer_free(tok);
    gguf_close(file);
    return failed;
}
