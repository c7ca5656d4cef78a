#include "cli/completion.h"

#include "cli/console.h"
#include "cli/help.h"

static void print_choices(const flag *row) {
    for (const flag_choice *choice = row->choices; choice->name; choice++)
        out_printf("%s%s", choice == row->choices ? "" : " ", choice->name);
}

/* The body that bash and zsh share. From $command, $before and $word it sets $offered. */
static void print_offers(void) {
    out_printf("    case \"$command $before\" in\n    ' '*) offered='");
    for (size_t i = 0; i < command_count; i++) out_printf("%s ", commands[i].name);
    out_printf("--help --version' ;;\n");
    for (const command *each = commands; each < commands + command_count; each++) {
        for (const flag *row = flags; row < flags + flag_count; row++) {
            if (!flag_is_listed(row, each) || !row->choices) continue;
            for (slice rest = slice_of(row->spellings), name; take_part(&rest, ' ', &name);) {
                out_printf("    '%s %.*s') offered='", each->name, SLICE_SHOWN(name));
                print_choices(row);
                out_printf("' ;;\n");
            }
        }
        out_printf("    '%s '*) [[ $word = -* ]] && offered='", each->name);
        for (const flag *row = flags; row < flags + flag_count; row++)
            if (flag_is_listed(row, each)) out_printf("%s ", row->spellings);
        out_printf("' ;;\n");
    }
    out_printf("    esac\n");
}

void print_bash_completion(void) {
    out_printf("_keel() {\n    local command= word=$2 before=$3 offered=\n"
               "    ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}\n");
    print_offers();
    out_printf("    mapfile -t COMPREPLY < <(compgen -W \"$offered\" -- \"$word\")\n}\n"
               "complete -o default -F _keel keel\n");
}

void print_zsh_completion(void) {
    out_printf("#compdef keel\n    local command= word=$words[CURRENT] before=$words[CURRENT-1] "
               "offered=\n    ((CURRENT > 2)) && command=$words[2]\n");
    print_offers();
    out_printf("    if [[ -n $offered ]]; then compadd -- ${=offered}; else _files; fi\n");
}

static void print_fish_description(const char *text) {
    out_printf(" -d '");
    for (; *text; text++) out_printf("%s%c", *text == '\'' || *text == '\\' ? "\\" : "", *text);
    out_printf("'\n");
}

static void print_fish_flag(const command *chosen, const flag *row) {
    out_printf("complete -c keel -n '__fish_seen_subcommand_from %s'", chosen->name);
    for (slice rest = slice_of(row->spellings), name; take_part(&rest, ' ', &name);) {
        int dashes = name.data[1] == '-' ? 2 : 1;
        out_printf(" -%c %.*s", dashes == 2 ? 'l' : 'o', (int)name.size - dashes,
                   name.data + dashes);
    }
    if (row->choices) {
        out_printf(" -x -a '");
        print_choices(row);
        out_printf("'");
    } else if (row->value && row->value[0] != '[') {
        out_printf(" -r");
    }
    print_fish_description(row->help);
}

void print_fish_completion(void) {
    for (const command *each = commands; each < commands + command_count; each++) {
        out_printf("complete -c keel -n __fish_use_subcommand -f -a %s", each->name);
        print_fish_description(each->summary);
        for (const flag *row = flags; row < flags + flag_count; row++)
            if (flag_is_listed(row, each)) print_fish_flag(each, row);
    }
}
