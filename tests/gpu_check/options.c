#include "gpu_check/options.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/strings.h"

#define REMEDY_HELP "run gpu-check --help"
#define ALL_PARTS "probe,conformance,bench,hybrid,experts,server,speculation,music,cpu"

const char check_usage[] =
    "usage: gpu-check [FLAGS]\n"
    "Tests and times keel on each GPU, and writes a report. It exits with 1 if anything fails.\n"
    "\n"
    "  --device LIST    such as vulkan0,cuda0 (default: all but software devices)\n"
    "  --variant LIST   the kernel variants to run (default: all)\n"
    "  --part LIST      of probe, conformance and bench, which are the default;\n"
    "                   and of hybrid, experts, server, speculation, music and cpu; or all\n"
    "  --report FILE    (default: gpu-check-report.txt)\n"
    "  --force          replace the report if it exists\n"
    "  --limit SECONDS  for each part, and 1.7 times that for the default ones (default: 275)\n"
    "  --jobs N         conformance programs at once (default: by cores and GPU memory)\n"
    "  --model FILE     the model to time; if absent, the random one is written there and kept\n"
    "  --chat-model FILE   a real model for the server (default: download SmolLM2 135M)\n"
    "  --draft-model FILE  its draft model or MTP file\n"
    "  --music-models DIR  a music model (default: a tiny random one)\n"
    "  --llama-bench PATH  llama.cpp's, to time each model that keel is timed on\n"
    "  --tiny           a tiny model and a sample of the cases, to try out the bundle\n";

bool is_listed(const char *list, const char *name) {
    for (const char *at = list; at;) {
        size_t size = strcspn(at, ",");
        if (slice_is((slice){at, size}, name)) return true;
        at = at[size] ? at + size + 1 : NULL;
    }
    return !list;
}

keel_status check_list(const char *list, const char *what, name_test *is_known, const void *user,
                       keel_error *err) {
    for (const char *at = list; at;) {
        slice item = {at, strcspn(at, ",")};
        char name[64];
        snprintf(name, sizeof name, "%.*s", SLICE_SHOWN(item));
        if (!is_known(user, name))
            return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_HELP ", or gpu-check --part probe",
                        "there is no %s named '%s' here", what, name);
        at = at[item.size] ? at + item.size + 1 : NULL;
    }
    return KEEL_OK;
}

static keel_status parse_number(const char *flag, const char *text, double least, double *number,
                                keel_error *err) {
    char *end;
    *number = strtod(text, &end);
    if (!*end && *number >= least && *number <= 1e6) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_HELP, "%s takes a number from %g, not '%.40s'",
                flag, least, text);
}

static bool is_in(const void *list, const char *name) {
    return is_listed(list, name);
}

keel_status parse_check_options(char **words, check_options *options, keel_error *err) {
    *options =
        (check_options){.report = "gpu-check-report.txt", .parts = "probe,conformance,bench"};
    const char *limit = "275", *jobs = "0";
    const struct {
        const char *name, **value;
    } flags[] = {{"--device", &options->devices},
                 {"--variant", &options->variants},
                 {"--part", &options->parts},
                 {"--report", &options->report},
                 {"--model", &options->model},
                 {"--chat-model", &options->chat_model},
                 {"--draft-model", &options->draft_model},
                 {"--music-models", &options->music_models},
                 {"--llama-bench", &options->llama_bench},
                 {"--limit", &limit},
                 {"--jobs", &jobs}};
    for (; *words; words++) {
        size_t i = 0;
        while (i < COUNT_OF(flags) && strcmp(*words, flags[i].name) != 0) i++;
        if (is_listed("--help,-h", *words))
            options->help = true;
        else if (strcmp(*words, "--tiny") == 0)
            options->tiny = true;
        else if (strcmp(*words, "--force") == 0)
            options->force = true;
        else if (i == COUNT_OF(flags))
            return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_HELP, "there is no flag %.40s", *words);
        else if (!(*flags[i].value = *++words))
            return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_HELP, "%s needs a value", flags[i].name);
    }
    double count;
    TRY(parse_number("--limit", limit, 0.001, &options->limit, err));
    TRY(parse_number("--jobs", jobs, 0, &count, err));
    options->jobs = (size_t)count;
    if (strcmp(options->parts, "all") == 0) options->parts = ALL_PARTS;
    return check_list(options->parts, "part", is_in, ALL_PARTS, err);
}
