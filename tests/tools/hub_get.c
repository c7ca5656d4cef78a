/* hub_get MODEL [file=NAME] [token=TOKEN] [offline=1] [cancel_after=BYTES] [cancel_on=JOB]
 *               [fail_allocation=N] [tokenizer_only=1]
 * Prints the model's path. Log lines, each job's last progress and errors go to standard error. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "hub/hub.h"

static const char *option(char **arguments, const char *name) {
    for (size_t size = strlen(name); *arguments; arguments++)
        if (strncmp(*arguments, name, size) == 0 && (*arguments)[size] == '=')
            return *arguments + size + 1;
    return NULL;
}

static long number(char **arguments, const char *name) {
    const char *text = option(arguments, name);
    return text ? strtol(text, NULL, 10) : 0;
}

static void print_line(void *user, log_level level, const char *line) {
    (void)user;
    if (level != LOG_DEBUG) fprintf(stderr, "log: %s\n", line);
}

static bool report(void *arguments, const char *job, uint64_t done, uint64_t total) {
    if (total && done == total) fprintf(stderr, "progress: %s %" PRIu64 "\n", job, total);
    long limit = number(arguments, "cancel_after");
    const char *fatal_job = option(arguments, "cancel_on");
    return !(limit && done >= (uint64_t)limit) && !(fatal_job && strstr(job, fatal_job));
}

int main(int count, char **arguments) {
    if (count < 2) return 2;
    log_set_handler(print_line, NULL);
    hub_request request = {.model = arguments[1],
                           .file = option(arguments, "file"),
                           .token = option(arguments, "token"),
                           .offline = number(arguments, "offline"),
                           .tokenizer_only = number(arguments, "tokenizer_only"),
                           .progress = {report, arguments}};
    strbuf path = {0};
    keel_error err;
    mem_fail_nth(number(arguments, "fail_allocation"));
    keel_status status = hub_get_model(&request, &path, &err);
    if (mem_fail_nth(0)) fputs("no allocation failed\n", stderr);
    if (status == KEEL_OK)
        puts(path.data);
    else
        fprintf(stderr, "error %d: %s\nremedy: %s\n", status, err.cause, err.remedy);
    strbuf_free(&path);
    return status != KEEL_OK;
}
