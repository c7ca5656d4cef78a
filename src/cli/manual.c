#include "cli/manual.h"

#include "cli/console.h"
#include "cli/help.h"

static const char opening[] =
    ".SH NAME\nkeel \\- run GGUF language and music models on the CPU and GPUs\n"
    ".SH SYNOPSIS\n.B keel\n.I COMMAND\n.RI [ FLAGS ]\n"
    ".SH DESCRIPTION\nkeel takes llama.cpp's files and flags.\n"
    "It uses the hardware that is there, or says why it cannot.\n"
    "Results go to standard output, and all else to standard error.\n"
    ".SH COMMANDS\n";

static const char *const variables[][2] = {
    {"HF_TOKEN", "an access token for -hf"},
    {"HF_HOME", "the Hugging Face folder, under which downloads are kept"},
    {"LLAMA_CACHE", "the folder for new downloads, as in llama.cpp"},
    {"KEEL_CACHE", "the folder for probe results and compiled kernels, in place of ~/.cache/keel; "
                   "it is safe to delete"},
    {"KEEL_CPU", "the highest CPU tier to use, such as avx2"},
    {"KEEL_PROBE_TIMEOUT", "the seconds that a driver gets to load, in place of 10"},
};

static const char closing[] =
    ".SH EXIT STATUS\n0 for success, 1 for a failure, and 2 for a mistake in the command line.\n"
    ".SH SEE ALSO\nThe full manual is in share/doc/keel, under the prefix in which keel is "
    "installed.\n";

/* The \& keeps a leading dot or quote from being read as a request. */
static void print_line(const char *text) {
    out_printf("\\&");
    for (; *text; text++) {
        if (*text == '\\')
            out_printf("\\e");
        else
            out_printf("%s%c", *text == '-' ? "\\" : "", *text);
    }
    out_printf("\n");
}

static void print_item(const char *name, const char *text) {
    out_printf(".TP\n.B\n");
    print_line(name);
    print_line(text);
}

static void print_command(const command *chosen) {
    out_printf(".SS keel %s\n", chosen->name);
    print_line(chosen->summary);
    out_printf(".PP\n.B keel %s\n", chosen->name);
    print_line(chosen->usage);
    for (const flag *row = flags; row < flags + flag_count; row++) {
        if (!flag_is_listed(row, chosen)) continue;
        strbuf names = {0}, text = {0};
        describe_flag(row, &names, &text);
        print_item(strbuf_string(&names), strbuf_string(&text));
        strbuf_free(&names);
        strbuf_free(&text);
    }
    out_printf(".PP\nExample:\n.B keel %s\n", chosen->name);
    print_line(chosen->example);
}

void print_manual(void) {
    out_printf(".TH KEEL 1 \"\" \"keel %s\"\n.nh\n.ad l\n%s", keel_version(), opening);
    for (size_t i = 0; i < command_count; i++) print_command(&commands[i]);
    out_printf(".SH ENVIRONMENT\n");
    for (size_t i = 0; i < COUNT_OF(variables); i++) print_item(variables[i][0], variables[i][1]);
    out_printf("%s", closing);
}
