#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/model_file.h"
#include "text/tokenizer.h"

static void print_tokens(const cli_options *options, const tokenizer *vocab,
                         const token_list *tokens) {
    if (options->ids) out_printf("[");
    for (size_t i = 0; i < tokens->count; i++) {
        if (options->ids) {
            out_printf("%s%d", i ? ", " : "", tokens->ids[i]);
        } else {
            out_printf("%6d -> '", tokens->ids[i]);
            out_write(tokenizer_piece(vocab, tokens->ids[i], true));
            out_printf("'\n");
        }
    }
    if (options->ids) out_printf("]\n");
    if (options->show_count) out_printf("Total number of tokens: %zu\n", tokens->count);
}

keel_status tokenize_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    strbuf text = {0};
    gguf_file *file = NULL;
    tokenizer *vocab = NULL;
    token_list tokens = {0};
    encode_options how = {.add_special = !options->prompt.no_bos,
                          .parse_control = !options->prompt.no_parse_special};
    unsigned rules = escape_rule(options, options->prompt.text != NULL);
    keel_status status = read_one_text(&options->prompt, rules, &text, err);
    if (status == KEEL_OK) status = open_vocabulary_file(options, &file, err);
    if (status == KEEL_OK) status = tokenizer_load(file, &vocab, err);
    if (status == KEEL_OK) status = tokenizer_encode(vocab, strbuf_slice(&text), how, &tokens, err);
    if (status == KEEL_OK) print_tokens(options, vocab, &tokens);
    token_list_free(&tokens);
    tokenizer_free(vocab);
    gguf_close(file);
    strbuf_free(&text);
    return status;
}
