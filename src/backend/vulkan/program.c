/* What attention costs depends on how long the sequences are, and a context is mostly empty. So a
 * program is recorded for several lengths, and a run takes the shortest that holds its sequences.
 */
#include "backend/vulkan/program.h"

#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/recording.h"
#include "base/alloc.h"

/* An input of one number in each row, as the host has last written it. */
typedef struct {
    const graph_value *value;
    const uint8_t *rows;
} host_column;

/* Each token's sequence, and each sequence's length. */
typedef struct {
    host_column sequences, lengths;
} length_source;

struct device_program {
    cell_table cells;
    recording *recordings[LENGTH_CLASSES]; /* by class; the last one takes any length */
    size_t recording_count;
    const recording *submitted;
    length_source *sources;
    size_t source_count, source_capacity;
};

static keel_status find_column(vulkan_device *vk, const schedule *plan, const graph_value *value,
                               host_column *column, keel_error *err) {
    region mirror;
    TRY(memory_mirror(vk, plan->homes[value->root].memory, true, &mirror, err));
    *column = (host_column){value, mirror.mapped + value->offset};
    return KEEL_OK;
}

static keel_status add_source(vulkan_device *vk, const schedule *plan, const graph_value *sequences,
                              const graph_value *lengths, device_program *program,
                              keel_error *err) {
    for (size_t i = 0; i < program->source_count; i++)
        if (program->sources[i].sequences.value == sequences &&
            program->sources[i].lengths.value == lengths)
            return KEEL_OK;
    if (!RESERVE(program->sources, program->source_capacity, program->source_count + 1))
        return FAIL_MEMORY(err, "a Vulkan program");
    length_source *added = &program->sources[program->source_count++];
    TRY(find_column(vk, plan, sequences, &added->sequences, err));
    return find_column(vk, plan, lengths, &added->lengths, err);
}

static bool host_writes(const schedule *plan, const graph_value *value) {
    return value->role == ROLE_INPUT && plan->homes[value->root].memory.size;
}

/* Leaves the count at one where the host cannot see the lengths. */
static keel_status count_recordings(vulkan_device *vk, const schedule *plan,
                                    device_program *program, keel_error *err) {
    const graph *g = plan->graph;
    size_t longest = 0;
    program->recording_count = 1;
    for (size_t i = 0; i < plan->step_count; i++) {
        const graph_node *node = &g->nodes[plan->steps[i].first_node];
        if (node->op != OP_ATTENTION) continue;
        const graph_value *sequences = &g->values[node->operands[ATTENTION_SEQUENCES]],
                          *lengths = &g->values[node->operands[ATTENTION_LENGTHS]];
        if (!host_writes(plan, sequences) || !host_writes(plan, lengths)) return KEEL_OK;
        TRY(add_source(vk, plan, sequences, lengths, program, err));
        longest = MAX(longest, attention_reach(g, node));
    }
    while (class_length(program->recording_count - 1) < longest) program->recording_count++;
    return KEEL_OK;
}

static keel_status record_all(vulkan_device *vk, const schedule *plan, dispatch_list *lists,
                              device_program *program, keel_error *err) {
    TRY(count_recordings(vk, plan, program, err));
    size_t count = program->recording_count, most = 0;
    for (size_t i = 0; i < count; i++) {
        size_t length = i + 1 < count ? class_length(i) : SIZE_MAX;
        lists[i] = (dispatch_list){.vk = vk, .plan = plan, .length = length, .err = err};
        list_schedule(&lists[i]);
        TRY(lists[i].status);
        most = MAX(most, lists[i].count);
    }
    TRY(cells_create(vk, most, &program->cells, err));
    for (size_t i = 0; i < count; i++)
        TRY(recording_create(&lists[i], &program->cells, &program->recordings[i], err));
    return KEEL_OK;
}

keel_status vulkan_compile(device *dev, const verified_schedule *verified,
                           device_program **compiled, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(vulkan_check_alive(vk, err));
    device_program *program = NEW(device_program);
    if (!program) return FAIL_MEMORY(err, "a Vulkan program");
    dispatch_list lists[LENGTH_CLASSES] = {0};
    size_t pipelines_before = vk->pipeline_count;
    keel_status status = record_all(vk, verified_contents(verified), lists, program, err);
    for (size_t i = 0; i < LENGTH_CLASSES; i++) mem_free(lists[i].items);
    if (status != KEEL_OK) {
        vulkan_drop(dev, program);
        return status;
    }
    if (vk->pipeline_count > pipelines_before) pipelines_save(vk);
    *compiled = program;
    return KEEL_OK;
}

void vulkan_drop(device *dev, device_program *program) {
    vulkan_device *vk = (vulkan_device *)dev;
    if (!program) return;
    if (vk->running == program) vulkan_wait(dev, &(keel_error){0});
    for (size_t i = 0; i < LENGTH_CLASSES; i++) recording_free(vk, program->recordings[i]);
    cells_free(vk, &program->cells);
    mem_free(program->sources);
    mem_free(program);
}

static int32_t number_at(const host_column *column, size_t row) {
    int32_t number;
    memcpy(&number, column->rows + row * column->value->stride, sizeof number);
    return number;
}

/* A sequence that is out of range is left for the shader to report. */
static size_t longest_in_use(const device_program *program, const symbol_sizes *sizes) {
    int32_t longest = 0;
    for (size_t i = 0; i < program->source_count; i++) {
        const length_source *source = &program->sources[i];
        size_t tokens = value_rows(source->sequences.value, sizes);
        for (size_t token = 0; token < tokens; token++) {
            size_t sequence = (uint32_t)number_at(&source->sequences, token);
            if (sequence < value_rows(source->lengths.value, sizes))
                longest = MAX(longest, number_at(&source->lengths, sequence));
        }
    }
    return (size_t)longest;
}

keel_status vulkan_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(vulkan_wait(dev, err));
    size_t longest = longest_in_use(program, sizes), chosen = 0;
    while (chosen + 1 < program->recording_count && class_length(chosen) < longest) chosen++;
    TRY(recording_submit(vk, program->recordings[chosen], sizes, err));
    program->submitted = program->recordings[chosen];
    vk->running = program;
    return KEEL_OK;
}

keel_status vulkan_wait(device *dev, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    const device_program *program = vk->running;
    vk->running = NULL;
    TRY(queue_wait(vk, err));
    return program ? recording_finish(vk, program->submitted, err) : KEEL_OK;
}
