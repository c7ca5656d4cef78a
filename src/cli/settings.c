#include "cli/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/flags.h"
#include "cli/parse.h"

#define VARIABLE_PREFIX "LLAMA_ARG_"

/* The others are named after a flag. */
static const struct {
    const char *variable, *flag;
} irregular[] = {{"BATCH", "--batch-size"},
                 {"UBATCH", "--ubatch-size"},
                 {"N_PARALLEL", "--parallel"},
                 {"ROPE_SCALING_TYPE", "--rope-scaling"},
                 {"DIO", "--direct-io"},
                 {"SPEC_DRAFT_CACHE_TYPE_K", "--cache-type-k-draft"},
                 {"SPEC_DRAFT_CACHE_TYPE_V", "--cache-type-v-draft"},
                 {"SPEC_DRAFT_HF_REPO", "--hf-repo-draft"},
                 {"CHECKPOINT_MIN_SPACING_NT", "--checkpoint-min-step"},
                 {"STATIC_PATH", "--path"},
                 {"ENDPOINT_METRICS", "--metrics"},
                 {"ENDPOINT_PROPS", "--props"},
                 {"ENDPOINT_SLOTS", "--slots"},
                 {"THINK", "--reasoning-format"},
                 {"THINK_BUDGET", "--reasoning-budget"},
                 {"THINK_BUDGET_MESSAGE", "--reasoning-budget-message"}};

typedef struct {
    char text[80];
} spelling;

static const flag *find_setting(unsigned command_bit, const char *name, spelling *found) {
    bool is_variable = slice_starts_with(slice_of(name), slice_of(VARIABLE_PREFIX));
    if (is_variable) name += strlen(VARIABLE_PREFIX);
    for (size_t i = 0; is_variable && i < COUNT_OF(irregular); i++)
        if (strcmp(name, irregular[i].variable) == 0) name = irregular[i].flag + 2;
    snprintf(found->text, sizeof found->text, "--%s", name);
    for (char *at = found->text; *at; at++)
        *at = (char)(*at == '_' ? '-' : is_variable ? tolower((unsigned char)*at) : *at);
    const flag *row = find_flag(command_bit, slice_of(found->text));
    if (!row && (row = find_flag(command_bit, slice_of(found->text + 1))))
        memmove(found->text, found->text + 1, strlen(found->text));
    return row;
}

bool options_can_set(const cli_options *options, const char *name) {
    return find_setting(options->command, name, &(spelling){""});
}

/* --no-mmap for --mmap, and the reverse; or NULL. */
static const flag *find_opposite(unsigned command_bit, const flag *row, spelling *found) {
    for (slice rest = slice_of(row->spellings), name; take_part(&rest, ' ', &name);) {
        bool is_negative = slice_starts_with(name, slice_of("--no-"));
        size_t skipped = strlen(is_negative ? "--no-" : "--");
        snprintf(found->text, sizeof found->text, "--%s%.*s", is_negative ? "" : "no-",
                 (int)(name.size - skipped), name.data + skipped);
        const flag *opposite = find_flag(command_bit, slice_of(found->text));
        if (opposite) return opposite;
    }
    return NULL;
}

/* Flags that are two ways to give one thing. */
static bool rival_is_given(const cli_options *options, const cli_options *before,
                           const void *field) {
    const model_flags *m = &options->model, *had = &before->model;
    const chat_flags *chat = &options->chat;
    if (field == &m->path || field == &m->repository || field == &m->file)
        return had->path || had->repository || before->operand_count;
    if (field == &chat->system || field == &chat->system_file)
        return before->chat.system || before->chat.system_file || before->chat.raw;
    if (field == &chat->messages_file) return before->chat.raw;
    if (field == &chat->template_text || field == &chat->template_file)
        return before->chat.template_text || before->chat.template_file || before->chat.raw;
    return false;
}

static keel_status set_one(cli_options *options, const cli_options *before, flag_setting setting,
                           keel_error *err) {
    spelling name;
    const flag *row = find_setting(options->command, setting.name, &name);
    if (!row || row->kind >= FLAG_SHORTHAND)
        return FAIL_USAGE(err, "`keel serve --help` lists the flags; write one without its dashes",
                          "there is no setting '%.100s'", setting.name);
    const char *value = setting.value;
    bool is_switch = !row->value || strcmp(row->value, "[0 1]") == 0;
    if (is_switch) {
        bool on = has_word("1 true on enabled", slice_of(value));
        if (!on && !has_word("0 false off disabled", slice_of(value)))
            return FAIL_USAGE(err, "give true or false", "%s cannot be '%.100s'", name.text, value);
        value = NULL;
        if (!on) row = find_opposite(options->command, row, &name);
        if (!row) return KEEL_OK;
    }
    if (!flag_fills_nothing(row)) {
        void *field = (char *)options + row->offset;
        if (option_is_given(before, (const char *)before + row->offset) ||
            rival_is_given(options, before, field))
            return KEEL_OK;
        if (row->kind == FLAG_TEXT) *(const char **)field = NULL;
    }
    return give_flag(row, slice_of(name.text), value, options, err);
}

keel_status options_set(cli_options *options, const flag_setting *settings, size_t count,
                        keel_error *err) {
    const cli_options before = *options;
    for (size_t i = 0; i < count; i++) TRY(set_one(options, &before, settings[i], err));
    return KEEL_OK;
}

static keel_status set_variable(cli_options *options, const cli_options *before, slice name,
                                keel_error *err) {
    spelling variable;
    snprintf(variable.text, sizeof variable.text, VARIABLE_PREFIX "%.*s", SLICE_SHOWN(name));
    for (char *at = variable.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    const char *value = getenv(variable.text);
    if (!value || !*value || !options_can_set(options, variable.text)) return KEEL_OK;
    log_line(LOG_DEBUG, "%s is set", variable.text);
    keel_status status = set_one(options, before, (flag_setting){variable.text, value}, err);
    if (status != KEEL_OK) error_prefix(err, "%s", variable.text);
    return status;
}

static keel_status set_variables(cli_options *options, keel_error *err) {
    const cli_options before = *options;
    const flag *row;
    for (size_t i = 0; (row = flag_at(i)); i++) {
        if (!(row->commands & options->command) || row->kind >= FLAG_SHORTHAND) continue;
        for (slice rest = slice_of(row->spellings), name; take_part(&rest, ' ', &name);)
            if (name.data[1] == '-')
                TRY(set_variable(options, &before, (slice){name.data + 2, name.size - 2}, err));
    }
    for (size_t i = 0; i < COUNT_OF(irregular); i++)
        TRY(set_variable(options, &before, slice_of(irregular[i].variable), err));
    return KEEL_OK;
}

keel_status options_set_implied(cli_options *options, keel_error *err) {
    for (const flag *row = llama_flags; row < llama_flags + llama_flag_count; row++) {
        if (row->kind != FLAG_SHORTHAND || !options->given[flag_index(row)]) continue;
        size_t count = 0;
        while (row->settings[count].name) count++;
        TRY(options_set(options, row->settings, count, err));
    }
    /* llama-bench and llama-quantize read no variables either. */
    return options->command & ONE_CONTEXT ? set_variables(options, err) : KEEL_OK;
}
