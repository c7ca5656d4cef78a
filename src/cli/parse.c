#include "cli/parse.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/flag_value.h"
#include "cli/suggest.h"

typedef struct {
    const command *chosen;
    char *const *next;
    cli_options *options;
    keel_error *err;
} parser;

keel_status find_command(const char *name, const command **found, keel_error *err) {
    suggestion search = {.typed = slice_of(name)};
    for (size_t i = 0; i < command_count; i++) {
        *found = &commands[i];
        if (strcmp(commands[i].name, name) == 0) return KEEL_OK;
        suggestion_offer(&search, commands[i].name);
    }
    for (size_t i = 0; i < command_count; i++)
        if (has_word(commands[i].known_as, search.typed)) search.best = slice_of(commands[i].name);
    error_set(err, KEEL_ERROR_ARGUMENT, "`keel --help` lists the commands",
              "there is no command '%s'", name);
    if (search.best.size)
        error_remedy(err, "did you mean `keel %.*s`?", SLICE_SHOWN(search.best));
    else if (name[0] == '-')
        error_remedy(err, "put a command before the flags, as in `keel run %s ...`", name);
    return KEEL_ERROR_ARGUMENT;
}

const flag *find_flag(unsigned command_bit, slice name) {
    const flag *row;
    for (size_t i = 0; (row = flag_at(i)); i++)
        if ((row->commands & command_bit) && has_word(row->spellings, name)) break;
    return row;
}

static keel_status refuse_unknown(const parser *p, slice name) {
    const char *here = p->chosen->name;
    suggestion search = {.typed = name};
    for (size_t i = 0; flag_at(i); i++)
        if ((flag_at(i)->commands & p->chosen->bit) && flag_at(i)->kind != FLAG_NOT_BUILT)
            suggestion_offer(&search, flag_at(i)->spellings);
    error_set(p->err, KEEL_ERROR_ARGUMENT, "", "`keel %s` has no flag %.*s", here,
              SLICE_SHOWN(name));
    for (size_t i = 0; i < command_count; i++) {
        const flag *row = find_flag(commands[i].bit, name);
        if (!row || row->kind == FLAG_NOT_BUILT) continue;
        error_set(p->err, KEEL_ERROR_ARGUMENT, "", "%.*s is a flag of `keel %s`, not of `keel %s`",
                  SLICE_SHOWN(name), commands[i].name, here);
        if (!slice_starts_with(search.best, name)) search.best.size = 0;
        break;
    }
    if (search.best.size)
        error_remedy(p->err, "did you mean %.*s?", SLICE_SHOWN(search.best));
    else
        error_remedy(p->err, "`keel %s --help` lists its flags", here);
    return KEEL_ERROR_ARGUMENT;
}

/* Whether every item of `text` is one of `words`, or the same number as one. */
static bool all_among(slice words, const char *text) {
    for (slice items = slice_of(text), item; take_part(&items, ',', &item);) {
        char *end;
        double number = strtod(item.data, &end);
        bool is_number = item.size && end == item.data + item.size, found = false;
        for (slice rest = words, word; !found && take_part(&rest, ' ', &word);)
            found = slice_equal(word, item) ||
                    (is_number && strtod(word.data, &end) == number && end != word.data);
        if (!found) return false;
    }
    return true;
}

/* Sets `text` to the flag's value, if it has one and none came after an equals sign. */
static keel_status take_value(parser *p, const flag *row, slice name, const char **text) {
    if (!row->value && *text)
        return FAIL_USAGE(p->err, "give the flag alone", "%.*s takes no value", SLICE_SHOWN(name));
    if (!row->value) return KEEL_OK;
    if (row->value[0] == '[') {
        slice allowed = {row->value + 1, strlen(row->value) - 2};
        if (!*text && *p->next && all_among(allowed, *p->next)) *text = *p->next++;
        if (!*text || all_among(allowed, *text)) return KEEL_OK;
        error_set(p->err, KEEL_ERROR_ARGUMENT, "", "%.*s cannot be '%s'", SLICE_SHOWN(name), *text);
        error_remedy(p->err, "give one of: %.*s", SLICE_SHOWN(allowed));
        return KEEL_ERROR_ARGUMENT;
    }
    if (*text) return KEEL_OK;
    if (*p->next && !find_flag(p->chosen->bit, slice_of(*p->next))) {
        *text = *p->next++;
        return KEEL_OK;
    }
    error_set(p->err, KEEL_ERROR_ARGUMENT, "", "%.*s needs a value", SLICE_SHOWN(name));
    error_remedy(p->err, "write %.*s %s, or %.*s=%s if the value looks like a flag",
                 SLICE_SHOWN(name), row->value, SLICE_SHOWN(name), row->value);
    return KEEL_ERROR_ARGUMENT;
}

static keel_status pass_over(const flag *row, slice name, const char *text, keel_error *err) {
    if (row->initial && (!text || all_among(slice_of(row->initial), text))) return KEEL_OK;
    if (row->kind == FLAG_NOT_BUILT)
        return FAIL_USAGE(err, row->help,
                          "keel does not have llama.cpp's %.*s, and would give another result "
                          "without it",
                          SLICE_SHOWN(name));
    if (row->help)
        log_line(LOG_WARNING, "%.*s%s%s has no effect: %s", SLICE_SHOWN(name), text ? " " : "",
                 text ? text : "", row->help);
    return KEEL_OK;
}

keel_status give_flag(const flag *row, slice name, const char *text, cli_options *options,
                      keel_error *err) {
    options->given[flag_index(row)] = true;
    if (row->kind == FLAG_COMMAND) options->instead = row->help;
    if (row->kind == FLAG_COMMAND || row->kind == FLAG_SHORTHAND) return KEEL_OK;
    if (flag_fills_nothing(row)) return pass_over(row, name, text, err);
    return flag_store(row, name, text, options, err);
}

static keel_status parse_flag(parser *p, const char *word) {
    char spelling[64];
    size_t size = strcspn(word, "=");
    const char *text = word[size] ? word + size + 1 : NULL;
    snprintf(spelling, MIN(sizeof spelling, size + 1), "%s", word);
    for (char *at = spelling; (at = strchr(at, '_'));) *at = '-';
    slice name = slice_of(spelling);

    const flag *row = find_flag(p->chosen->bit, name);
    if (!row) return refuse_unknown(p, name);
    TRY(take_value(p, row, name, &text));
    return give_flag(row, name, text, p->options, p->err);
}

static keel_status add_operand(parser *p, const char *word) {
    cli_options *options = p->options;
    if (options->operand_count < p->chosen->max_operands) {
        options->operands[options->operand_count++] = word;
        return KEEL_OK;
    }
    error_set(p->err, KEEL_ERROR_ARGUMENT, "", "'%s' belongs to no flag", word);
    error_remedy(p->err, "write `keel %s %s`, with quotes round any value that has spaces",
                 p->chosen->name, p->chosen->usage);
    return KEEL_ERROR_ARGUMENT;
}

bool option_is_given(const cli_options *options, const void *field) {
    for (size_t i = 0; i < flag_count; i++)
        if (options->given[i] && (const char *)options + flags[i].offset == field) return true;
    return false;
}

bool flag_is_given(const cli_options *options, const char *spelling) {
    for (size_t i = 0; flag_at(i); i++)
        if (options->given[i] && has_word(flag_at(i)->spellings, slice_of(spelling))) return true;
    return false;
}

keel_status parse_options(const command *chosen, char *const *words, cli_options *options,
                          keel_error *err) {
    *options = (cli_options){.command = chosen->bit};
    parser p = {.chosen = chosen, .next = words, .options = options, .err = err};
    for (bool flags_ended = false; *p.next && !options->help;) {
        const char *word = *p.next++;
        if (flags_ended || word[0] != '-' || !word[1])
            TRY(add_operand(&p, word));
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else
            TRY(parse_flag(&p, word));
    }
    for (const flag *row = flags; row < flags + flag_count; row++)
        if ((row->commands & chosen->bit) && row->initial &&
            !option_is_given(options, (char *)options + row->offset))
            TRY(flag_store(row, slice_of(row->spellings), row->initial, options, err));
    return KEEL_OK;
}
