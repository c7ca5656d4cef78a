#include "base/strbuf.h"
#include "cli/parse.h"
#include "cluster/orders.h"
#include "cluster/roles.h"
#include "runtime/pipeline.h"

/* Steps */

/* A job has one engine at a time. */
static size_t steps_on_the_way;

static void send_step(void *unused, slice message) {
    (void)unused;
    link_send(rank_of_stage(0, link_size()), MESSAGE_STEP, message);
    steps_on_the_way++;
}

static keel_status receive_step(void *unused, slice *message, keel_error *err) {
    (void)unused;
    link_message received;
    TRY(link_receive(&received, err));
    steps_on_the_way--;
    *message = received.bytes;
    return KEEL_OK;
}

static void unload_followers(void *unused) {
    slice step;
    keel_error err;
    while (steps_on_the_way && receive_step(unused, &step, &err) == KEEL_OK) continue;
    for (size_t rank = 1; rank < link_size(); rank++) link_send(rank, MESSAGE_UNLOAD, slice_of(""));
}

/* Loading */

typedef struct {
    loaded_model *loaded;
    const engine_options *wanted;
    size_t ranks;
    order common;
    stage_range stages[MAX_STAGES];
    report surveys[MAX_STAGES], trials[MAX_STAGES], loads[MAX_STAGES];
} loading;

/* It waits for every report, even after a failure, so that none is left on the way. */
static keel_status order_all(loading *job, message_kind kind, report *reports, keel_error *err) {
    order each = job->common;
    for (size_t rank = job->ranks; rank-- > 0;) {
        each.stage = job->stages[rank];
        if (rank != LEADER) link_send(rank, kind, BYTES_OF(each));
    }
    reports[LEADER] = carry_out(kind, &each, job->loaded, *job->wanted);
    for (size_t i = 1; i < job->ranks; i++) {
        link_message message;
        TRY(link_receive(&message, err));
        TRY(copy_message(&message, &reports[message.from], sizeof *reports, err));
    }
    for (size_t rank = 0; rank < job->ranks; rank++) {
        if (reports[rank].error.status == KEEL_OK) continue;
        *err = reports[rank].error;
        error_prefix(err, "rank %zu (%s)", rank, link_host(rank));
        return err->status;
    }
    return KEEL_OK;
}

/* Gives NULL unless the flag was given. */
static keel_status read_parts(const model_flags *named, size_t ranks, const double **parts,
                              keel_error *err) {
    size_t given = 0, right = 0;
    for (size_t i = 0; i < COUNT_OF(named->rank_split); i++) {
        given += named->rank_split[i] > 0;
        right += named->rank_split[i] > 0 && i < ranks;
    }
    *parts = given ? named->rank_split : NULL;
    if (!given || (given == ranks && right == ranks)) return KEEL_OK;
    return FAIL_USAGE(err, "give a number above 0 for each rank",
                      "--rank-split has %zu parts above 0, and the job has %zu ranks", given,
                      ranks);
}

static keel_status choose_stages(loading *job, const double *parts, keel_error *err) {
    TRY(order_all(job, MESSAGE_SURVEY, job->surveys, err));
    rank_power powers[MAX_STAGES];
    for (size_t rank = 0; rank < job->ranks; rank++) {
        powers[rank] = job->surveys[rank].power;
        if (job->surveys[rank].model != job->surveys[LEADER].model)
            return FAIL(err, KEEL_ERROR_FORMAT,
                        "copy the same file to every machine, and give each the same adapters and "
                        "--override-kv or RoPE flags",
                        "rank %zu (%s) has another model than rank 0", rank, link_host(rank));
    }
    return share_layers(job->loaded->model, job->wanted, powers, parts, job->ranks, job->stages,
                        err);
}

static keel_status choose_context(loading *job, keel_error *err) {
    TRY(order_all(job, MESSAGE_FIT, job->trials, err));
    if (job->common.context) return KEEL_OK;
    job->common.context = MAX_CONTEXT;
    for (size_t rank = 0; rank < job->ranks; rank++)
        job->common.context = MIN(job->common.context, job->trials[rank].needs.context);
    log_line(LOG_INFO, "context: %zu tokens of the model's %u", job->common.context,
             model_describe(job->loaded->model)->trained_context);
    return order_all(job, MESSAGE_FIT, job->trials, err);
}

static void print_share(const loading *job, size_t rank) {
    const report *survey = &job->surveys[rank], *trial = &job->trials[rank];
    stage_range stage = job->stages[rank];
    strbuf speed = {0};
    if (job->common.measures_speed)
        strbuf_printf(&speed, ", at %s/s", format_size((uint64_t)survey->power.gpu_speed).text);
    log_line(LOG_INFO, "rank %zu (%s): layers %u to %u%s, %s of %s free on %s%s", rank,
             link_host(rank), stage.before,
             model_describe(job->loaded->model)->layers - stage.after - 1,
             rank == LEADER ? " and the output" : "", format_needs(&trial->needs).text,
             format_size(survey->power.gpu_room + survey->power.cpu_room).text, survey->devices,
             strbuf_string(&speed));
    strbuf_free(&speed);
    if (trial->from_file)
        log_line(LOG_WARNING,
                 "the share of rank %zu does not fit in its memory, so some weights will be read "
                 "from disk as needed, which is slow; add a machine, or use a smaller model or "
                 "context (-c)",
                 rank);
}

static keel_status load_stages(loading *job, const double *parts, keel_error *err) {
    TRY(choose_stages(job, parts, err));
    TRY(choose_context(job, err));
    for (size_t stage = 0; stage < job->ranks; stage++)
        print_share(job, rank_of_stage(stage, job->ranks));
    TRY(order_all(job, MESSAGE_LOAD, job->loads, err));
    for (size_t rank = 0; rank < job->ranks; rank++)
        if (job->loads[rank].shape != job->loads[LEADER].shape)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "rank %zu has a cache of other sizes than rank 0", rank);
    return KEEL_OK;
}

static stage_link link_for(const loading *job) {
    stage_link link = {.stages = job->ranks - 1,
                       .send = send_step,
                       .receive = receive_step,
                       .close = unload_followers};
    for (size_t rank = 0; rank < job->ranks; rank++)
        link.least_batch = MAX(link.least_batch, job->surveys[rank].least_batch);
    return link;
}

keel_status lead_load(const model_flags *named, const engine_options *wanted, loaded_model *loaded,
                      keel_error *err) {
    const model_info *info = model_describe(loaded->model);
    const double *parts;
    TRY(read_parts(named, link_size(), &parts, err));
    TRY(engine_options_check(wanted, info, err));
    if (link_size() == 1)
        return engine_create(loaded->model, &loaded->devices, wanted, &loaded->engine, err);
    engine_options earlier = earlier_stage_options(wanted, info);
    loading job = {
        .loaded = loaded, .wanted = wanted, .ranks = link_size(), .common = order_from(&earlier)};
    job.common.measures_speed = !parts;
    job.common.threads = named->threads;
    job.common.gpu_layers = named->gpu_layers;
    job.common.cpu_expert_layers = named->cpu_expert_layers;
    keel_status status = load_stages(&job, parts, err);
    if (status == KEEL_OK)
        engine_set_link(loaded->engine, link_for(&job));
    else
        unload_followers(NULL);
    return status;
}
