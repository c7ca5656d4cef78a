#include "cli/help.h"

#include "cli/console.h"
#include "cli/flag_value.h"

enum { TEXT_COLUMN = 32, WIDTH = 100 };

void print_overview(void) {
    out_printf("keel runs GGUF language and music models.\n\nUsage: keel COMMAND [FLAGS]\n\n");
    for (size_t i = 0; i < command_count; i++)
        out_printf("  %-12s%s\n", commands[i].name, commands[i].summary);
    out_printf("\n`keel COMMAND --help` lists a command's flags, which are llama.cpp's.\n"
               "`keel --version` prints the version.\n\nTry: keel %s %s\n",
               commands[0].name, commands[0].example);
}

static void print_wrapped(size_t column, slice text) {
    for (slice word; take_part(&text, ' ', &word);) {
        if (column >= TEXT_COLUMN && column + 1 + word.size > WIDTH) {
            out_printf("\n");
            column = 0;
        }
        size_t gap = column < TEXT_COLUMN ? TEXT_COLUMN - column : 1;
        out_printf("%*s%.*s", (int)gap, "", SLICE_SHOWN(word));
        column += gap + word.size;
    }
    out_printf("\n");
}

void describe_flag(const flag *row, strbuf *names, strbuf *text) {
    for (slice rest = slice_of(row->spellings), name; take_part(&rest, ' ', &name);)
        strbuf_printf(names, "%s%.*s", name.data == row->spellings ? "" : ", ", SLICE_SHOWN(name));
    if (row->value) strbuf_printf(names, " %s", row->value);
    strbuf_puts(text, row->help);
    if (row->choices) {
        strbuf_puts(text, flag_takes_integers(row) ? "; or " : ": ");
        list_choices(row->choices, text);
    }
    if (row->initial) strbuf_printf(text, " (default: %s)", row->initial);
}

static void print_flag(const flag *row) {
    strbuf names = {0}, text = {0};
    strbuf_puts(&names, "  ");
    describe_flag(row, &names, &text);
    bool fits = names.size + 2 <= TEXT_COLUMN;
    out_printf("%s%s", strbuf_string(&names), fits ? "" : "\n");
    print_wrapped(fits ? names.size : 0, strbuf_slice(&text));
    strbuf_free(&names);
    strbuf_free(&text);
}

void print_command_help(const command *chosen) {
    out_printf("keel %s: %s\n\nUsage: keel %s %s\n\n", chosen->name, chosen->summary, chosen->name,
               chosen->usage);
    bool accepts_more = false;
    for (const flag *row = flags; row < flags + flag_count; row++)
        if (flag_is_listed(row, chosen)) print_flag(row);
    for (const flag *row = llama_flags; row < llama_flags + llama_flag_count; row++)
        accepts_more |= row->commands & chosen->bit && row->kind == FLAG_NO_EFFECT;
    if (chosen->bit == MUSIC)
        out_printf(
            "\nacestep.cpp's and minimaxmusic.cpp's other flags are accepted, with a warning.\n");
    else if (accepts_more)
        out_printf(
            "\nllama.cpp's flags that cannot change the result, such as -fa and --mlock, are "
            "accepted too.\n");
    out_printf("\nExample: keel %s %s\n", chosen->name, chosen->example);
}
