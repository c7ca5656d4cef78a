#include "cluster/orders.h"

#include <stdio.h>

#include "cluster/speed.h"
#include "os/stamps.h"
#include "runtime/draft_model.h"
#include "runtime/pipeline.h"

order order_from(const engine_options *options) {
    return (order){.context = options->context,
                   .batch = options->batch,
                   .sequences = options->sequences,
                   .snapshots = options->snapshots,
                   .picture_tokens = options->picture_tokens,
                   .longest_draft = options->draft.kinds ? options->draft.most : 0,
                   .key_type = options->key_type,
                   .value_type = options->value_type,
                   .many_logits = options->many_logits,
                   .in_step = options->in_step};
}

void order_apply(const order *given, engine_options *options) {
    options->batch = given->batch;
    options->sequences = given->sequences;
    options->snapshots = given->snapshots;
    options->picture_tokens = given->picture_tokens;
    options->draft = (draft_options){.kinds = DRAFT_NGRAM, .most = given->longest_draft};
    options->key_type = given->key_type;
    options->value_type = given->value_type;
    options->many_logits = given->many_logits;
    options->in_step = given->in_step;
}

keel_status copy_message(const link_message *message, void *to, size_t size, keel_error *err) {
    if (message->bytes.size != size)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "a message from rank %zu has %zu bytes, and not %zu", message->from,
                    message->bytes.size, size);
    memcpy(to, message->bytes.data, size);
    return KEEL_OK;
}

/* Ranks on one machine see the same free memory. */
static void leave_room_for_neighbours(const device_set *devices, engine_options *options) {
    uint64_t ranks = link_ranks_here();
    options->set_aside[HOST] += memory_available(devices, HOST, false) / ranks * (ranks - 1);
}

/* engine_create does this itself. The context that it is then given may be the model's own, and is
 * the draft model's too. */
static keel_status leave_room_for_draft(const loaded_model *loaded, engine_options *options,
                                        keel_error *err) {
    size_t asked = options->context;
    if (!asked) options->context = model_describe(loaded->model)->trained_context;
    keel_status status = draft_model_set_aside(loaded->model, &loaded->devices, options, err);
    options->context = asked;
    return status;
}

/* A core multiplies a weight by about four tokens in the time that memory takes to supply one, and
 * an expert sees only its part of the tokens. GPUs keep the whole batch. */
static size_t least_batch(const model_info *info, const device *cpu, size_t gpus) {
    enum { TOKENS_PER_CORE = 4 };
    if (gpus) return SIZE_MAX;
    size_t sparsity = info->experts ? info->experts / info->experts_used : 1;
    return TOKENS_PER_CORE * (size_t)cpu->threads * sparsity;
}

static keel_status survey(const order *given, const loaded_model *loaded,
                          const engine_options *options, report *found, keel_error *err) {
    const device_set *devices = &loaded->devices;
    size_t gpus = options->offload.layers ? devices->gpu_count : 0;
    rank_power *power = &found->power;
    uint64_t in_host = 0;
    for (size_t place = 0; place <= gpus; place++) {
        uint64_t room = memory_available(devices, place, false);
        room -= MIN(room, options->set_aside[place]);
        *(place == HOST ? &power->cpu_room : &power->gpu_room) += room;
        power->hardware = stamp_text(power->hardware, device_at(devices, place)->info.description);
        if (place != HOST) in_host += taken_from_host(&device_at(devices, place)->info, room);
    }
    power->cpu_room -= MIN(power->cpu_room, in_host);
    for (size_t i = 0, used = 0; i <= gpus && used < sizeof found->devices; i++)
        used += (size_t)snprintf(found->devices + used, sizeof found->devices - used, "%s%s",
                                 i ? ", " : "",
                                 (i < gpus ? devices->gpus[i] : devices->cpu)->info.name);
    found->model = model_fingerprint(loaded->model);
    found->least_batch = least_batch(model_describe(loaded->model), devices->cpu, gpus);
    if (!given->measures_speed) return KEEL_OK;
    TRY(measure_speed(devices->cpu, &power->cpu_speed, err));
    power->gpu_speed = power->cpu_speed;
    return gpus ? measure_speed(devices->gpus[0], &power->gpu_speed, err) : KEEL_OK;
}

static keel_status try_share(const loaded_model *loaded, const engine_options *options,
                             report *found, keel_error *err) {
    memory_choice choice;
    TRY(memory_choose(loaded->model, &loaded->devices, options, NULL, &choice, err));
    found->needs = choice.needs;
    found->from_file = choice.layout.from_file;
    return KEEL_OK;
}

static uint64_t stamp_shape(const forward_shape *s) {
    const size_t sizes[] = {s->tokens,
                            s->outputs,
                            s->sequences,
                            s->table_pages,
                            s->log_rows,
                            s->state_slots,
                            s->pool_pages[POOL_FULL],
                            s->pool_pages[POOL_WINDOW]};
    return stamp_bytes(0, sizes, sizeof sizes);
}

static keel_status work_on(message_kind kind, const order *given, loaded_model *loaded,
                           engine_options *options, report *found, keel_error *err) {
    options->context = given->context;
    options->stage = given->stage;
    options->stream_batch = 0; /* it would give this stage a batch of its own */
    options->quiet = true;
    leave_room_for_neighbours(&loaded->devices, options);
    if (kind != MESSAGE_LOAD) TRY(leave_room_for_draft(loaded, options, err));
    if (kind == MESSAGE_SURVEY) return survey(given, loaded, options, found, err);
    if (kind == MESSAGE_FIT) return try_share(loaded, options, found, err);
    TRY(engine_create(loaded->model, &loaded->devices, options, &loaded->engine, err));
    found->shape = stamp_shape(engine_shape(loaded->engine));
    return KEEL_OK;
}

report carry_out(message_kind kind, const order *given, loaded_model *loaded,
                 engine_options options) {
    report found = {0};
    keel_error err;
    if (work_on(kind, given, loaded, &options, &found, &err) != KEEL_OK) found.error = err;
    return found;
}
