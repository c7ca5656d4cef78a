#include "cli/chat.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/parse.h"
#include "cli/program.h"
#include "cli/structure.h"
#include "os/file.h"
#include "os/terminal.h"

typedef struct {
    const cli_options *options;
    strbuf text;
    conversation talk;
    loaded_model loaded;
    answer_structure structure;
    answerer speaker;
} run_state;

static bool has_prompt(const cli_options *options) {
    return options->prompt.text || options->prompt.file;
}

static bool wants_chat(const cli_options *options) {
    const chat_flags *flags = &options->chat;
    return is_terminal(stdin) && !flags->raw &&
           (!has_prompt(options) || (flags->converse && !flags->single_turn));
}

static keel_status check_raw_flags(const cli_options *options, keel_error *err) {
    const chat_flags *flags = &options->chat;
    if (flags->system || flags->system_file || flags->messages_file || flags->template_text ||
        flags->template_file || flags->template_variables || flags->reasoning != REASONING_AUTO ||
        flags->converse)
        return FAIL_USAGE(
            err, "leave out --raw, or write the whole prompt yourself",
            "--raw applies no chat template, so it cannot take a system message or others, a "
            "template, its variables or -cnv");
    if (options->pictures.files.count)
        return FAIL_USAGE(err, "leave out --raw", "--image needs the model's chat template");
    if (!has_prompt(options) && is_terminal(stdin))
        return FAIL_USAGE(err, "give -p TEXT or -f FILE", "--raw has no text to continue");
    return KEEL_OK;
}

static bool names_stdin(const cli_options *options) {
    const char *paths[] = {options->prompt.file,
                           options->chat.system_file,
                           options->chat.messages_file,
                           options->chat.template_file,
                           options->structure.grammar_file,
                           options->structure.schema_file};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && (strcmp(paths[i], "-") == 0 || file_is_same(paths[i], "/dev/stdin")))
            return true;
    return false;
}

static keel_status append_file(const cli_options *options, const char *path, strbuf *text,
                               keel_error *err) {
    strbuf more = {0};
    keel_status status = read_text_file(path, message_rules(options), &more, err);
    if (text->size && more.size) strbuf_puts(text, "\n\n");
    strbuf_append(text, strbuf_string(&more), more.size);
    strbuf_free(&more);
    return status;
}

/* The text of -p, then the file, then what is piped in, with empty lines between them. */
static keel_status read_prompt(const cli_options *options, strbuf *text, keel_error *err) {
    const prompt_flags *flags = &options->prompt;
    if (flags->text)
        TRY(read_text_argument(flags->text, escape_rule(options, options->chat.raw), text, err));
    if (flags->file) TRY(append_file(options, flags->file, text, err));
    /* mpiexec always gives a pipe, even for a terminal. */
    bool is_piped = !cluster && stdin_is_redirected();
    if (has_prompt(options) ? is_piped && !names_stdin(options) : !is_terminal(stdin))
        TRY(append_file(options, "-", text, err));
    if (text->failed) return FAIL_MEMORY(err, "the prompt");
    if (text->size || wants_chat(options) || (options->chat.raw && has_prompt(options)))
        return KEEL_OK;
    if (flags->file)
        return FAIL(err, KEEL_ERROR_FORMAT, "put the prompt in it", "%s is empty",
                    input_name(flags->file));
    return FAIL_USAGE(err, "give -p TEXT or -f FILE, pipe in a prompt, or chat on a terminal",
                      "the prompt is empty");
}

/* A prompt that no context of this run could hold is refused before the weights are loaded. */
static keel_status encode_prompt(run_state *r, keel_error *err) {
    const cli_options *options = r->options;
    if (!options->chat.raw) TRY(conversation_load_template(&r->talk, options, &r->loaded, err));
    if (wants_chat(options)) return KEEL_OK;
    slice text = strbuf_slice(&r->text);
    size_t context = (size_t)options->model.context;
    if (!context) context = model_describe(r->loaded.model)->trained_context;
    size_t size;
    if (!options->chat.raw) TRY(conversation_add(&r->talk, "user", text, err));
    TRY(options->chat.raw ? ask_to_continue(&r->speaker, text, context, &size, err)
                          : ask_to_reply(&r->speaker, &r->talk, context, &size, err));
    return engine_check_length(size, context, err);
}

static keel_status run(run_state *r, keel_error *err) {
    const cli_options *options = r->options;
    TRY(options->chat.raw ? check_raw_flags(options, err)
                          : conversation_open(&r->talk, options, err));
    TRY(structure_read(&r->structure, &options->structure, err));
    TRY(read_prompt(options, &r->text, err));
    r->loaded.wants_eyes = options->pictures.files.count || wants_chat(options);
    TRY(load_model(options, &r->loaded, err));
    TRY(answerer_open(&r->speaker, options, &r->loaded, r->structure.form, err));
    TRY(encode_prompt(r, err));
    TRY(structure_check(&r->structure, &options->structure, r->loaded.vocab, err));
    TRY(load_engine(&options->model, engine_options_from(&options->model), &r->loaded, err));
    if (!wants_chat(options)) return stream_answer(&r->speaker, err);
    return chat(&r->speaker, &r->talk, strbuf_slice(&r->text), options->chat.single_turn, err);
}

keel_status run_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    run_state r = {.options = options};
    keel_status status = run(&r, err);
    answerer_close(&r.speaker);
    structure_close(&r.structure);
    conversation_close(&r.talk);
    unload(&r.loaded);
    strbuf_free(&r.text);
    return status;
}
