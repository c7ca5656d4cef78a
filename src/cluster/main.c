/* keel-mpi: keel's commands, with the model's layers on the ranks of an MPI job. */
#include "cli/console.h"
#include "cli/parse.h"
#include "cli/program.h"
#include "cluster/link.h"
#include "cluster/roles.h"
#include "os/terminal.h"

static keel_status check_flags(const cli_options *options, keel_error *err) {
    if (options->model.cache_folder)
        return FAIL_USAGE(err, "leave it out; prompts are still reused from memory",
                          "keel-mpi cannot keep a prompt cache on disk");
    return check_model_flags(options, err);
}

/* The launcher gives a signal to every rank, and it is the leader's to act on. */
static void follow_quietly(const cli_options *options) {
    if (!options->verbose) console_set_level(LOG_WARNING);
    interrupts_hold();
    follow(options);
}

static keel_status run_on_ranks(const command *chosen, const cli_options *options,
                                keel_error *err) {
    if (!(chosen->bit & COMPUTE))
        return FAIL_USAGE(err, "use keel for it",
                          "keel-mpi takes run, serve, bench and perplexity, and not %s",
                          chosen->name);
    keel_status status = link_open(options->model.rank_timeout, err);
    bool leads = link_rank() == LEADER;
    if (status == KEEL_OK && leads) status = check_flags(options, err);
    if (status == KEEL_OK && leads) status = chosen->main(options, err);
    if (status == KEEL_OK && !leads) follow_quietly(options);
    log_line(LOG_DEBUG, "rank %zu sent %llu bytes of steps", link_rank(),
             (unsigned long long)link_step_bytes());
    fflush(stdout);
    link_close();
    if (leads) return status;
    interrupts_forget();
    return KEEL_OK;
}

int main(int argc, char **argv) {
    static const cluster_hooks hooks = {.run_command = run_on_ranks, .create_engine = lead_load};
    cluster = &hooks;
    return cli_main(argc, argv);
}
