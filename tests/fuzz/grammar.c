/* A JSON Schema if it starts with a brace, or else GBNF. After "\n==\n" comes the text to aim for.
 */
#include "fuzz/support/fuzz.h"
#include "text/utf8.h"

void fuzz_one(slice input) {
    slice source = exact_copy(take_until(&input, "\n==\n"));
    json_t *schema = slice_starts_with(source, slice_of("{")) ? load_json(source) : NULL;
    grammar *rules;
    if (passed(schema ? grammar_from_schema(schema, &rules, &last_error)
                      : grammar_compile(source, chat_tokenizer(), &rules, &last_error))) {
        token_list tokens = {0};
        strbuf text = {0};
        if (walk_grammar(rules, (matcher_options){0}, input, &tokens)) {
            tokenizer_decode(chat_tokenizer(), tokens.ids, tokens.count, true, &text);
            if (schema) check_json(strbuf_slice(&text), schema);
            bool names_tokens = memchr(source.data, '<', source.size);
            MUST(names_tokens || utf8_valid_size(strbuf_slice(&text)) == text.size);
        }
        strbuf_free(&text);
        token_list_free(&tokens);
        grammar_free(rules);
    }
    json_decref(schema);
    free_copy(source);
}
