/* Steps become dispatches. Each family of kernels says which nodes it takes as one step, and lists
 * the dispatches for a slice of that step's rows. Slices keep every binding within the device's
 * limit, and every dispatch short. */
#pragma once

#include "backend/fusion.h"
#include "backend/vulkan/memory.h"

enum { MAX_GROUPS = 65535 }; /* along one side of a grid, on every device */

/* Programs are recorded for sequences of up to 1,024 tokens, up to 4,096, and so on. */
enum { LENGTH_CLASSES = 8 };

static inline size_t class_length(size_t index) {
    return index + 1 < LENGTH_CLASSES ? (size_t)1024 << 2 * index : SIZE_MAX;
}

/* Of moving one number, in arithmetic operations. */
#define NUMBER_WORK 200.0

typedef struct {
    kernel_key kernel;
    region slots[OPERAND_SLOTS]; /* each starts at a multiple of the device's alignment */
    struct {
        struct dispatch_frame frame;
        union {
            struct map_arguments map;
            struct norm_arguments norm;
            struct heads_arguments heads;
            struct weight_arguments weight;
            struct attention_arguments attention;
            struct conv_arguments conv;
            struct recurrent_arguments recurrent;
        };
    } push;
    uint32_t groups[3];
    double work;         /* as device_policy counts it */
    bool has_fixed_work; /* fewer rows do not make it less */
    size_t phase;        /* it starts once all dispatches of earlier phases have ended */
    op_kind op;
    char subject[32]; /* for a profile: "Q4_K 512x3584" */
} dispatch;

typedef struct {
    const vulkan_device *vk;
    const graph *graph;
    const symbol_sizes *bounds;
    const graph_node *nodes; /* from the step's first */
    size_t node_limit;
    size_t length; /* of the longest sequence that the work is cut for */
} step_query;

typedef struct {
    step_offer offer;
    value_id rows_of; /* a value with the rows that are sliced */
    size_t slice_rows;
} step_shape;

/* Its error is sticky: once `status` is not KEEL_OK, nothing more is listed. */
typedef struct {
    vulkan_device *vk;
    const schedule *plan;
    size_t length; /* as in step_query */
    dispatch *items;
    size_t count, capacity;
    keel_status status;
    keel_error *err;

    step_query query;
    step_shape shape;
    region scratch;
    size_t first_row, rows; /* the slice */
    /* Steps with no barrier between them share their phases: the first dispatch of each, then the
     * second of each. */
    size_t first_phase, next_phase, phase_count;
} dispatch_list;

typedef struct {
    /* Leaves the offer without nodes if the first node is not of this family. */
    void (*describe)(const step_query *query, step_shape *shape);
    void (*list)(dispatch_list *list);
} kernel_family;

extern const kernel_family product_kernels, attention_kernels, short_conv_kernels,
    recurrent_kernels, top_blocks_kernels, signal_kernels, row_kernels;

/* The most positions that one token of an attention node can see. */
size_t attention_reach(const graph *g, const graph_node *node);

/* Makes a key that has the caches' types that of a tile of attention, with at most so many queries.
 * False if the device has no room for one. */
bool shape_attention_tile(const vulkan_device *vk, size_t key_size, size_t value_size, size_t most,
                          kernel_key *key);

step_offer vulkan_query_step(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first_node, size_t node_limit);

/* Appends the dispatches of one step of the list's plan. */
void list_step(dispatch_list *list, const schedule_step *step);

/* What is listed next starts once all before it has ended. */
void list_barrier(dispatch_list *list);

/* Appends those that copy this run's rows of a value to or from its mirror. */
typedef enum { TO_MIRROR, FROM_MIRROR } copy_direction;
void list_copy(dispatch_list *list, value_id value, region mirror, copy_direction direction);

/* Puts the whole list in the order of its phases. */
void list_sort(dispatch_list *list);

static inline bool starts_phase(const dispatch_list *list, size_t index) {
    return index == 0 || list->items[index].phase != list->items[index - 1].phase;
}

/* For describing */

static inline const graph_value *query_value(const step_query *query, value_id id) {
    return &query->graph->values[id];
}

static inline fusion_window query_window(const step_query *query) {
    return (fusion_window){query->graph, query->nodes, query->node_limit};
}

/* Bytes from one row to the next, on the device. */
size_t stride_of(const graph_value *value);

/* Sets slice_rows from the step's values, and from what one row costs in scratch and in work. Work
 * does not bring it below `least`. */
void choose_slices(const step_query *query, size_t row_scratch, double row_work, size_t least,
                   step_shape *shape);

/* For listing */

dispatch new_dispatch(const dispatch_list *list, shader_id shader);
void add_dispatch(dispatch_list *list, const dispatch *made);

/* The size of a workgroup that shares out so many tasks: a power of two, up to `most`. */
uint32_t threads_for(const vulkan_device *vk, size_t tasks, size_t most);

/* As a shader takes a count of rows. */
uint32_t count_of_rows(const graph_value *value);

/* `stride` is in bytes. */
void bind_region(dispatch_list *list, dispatch *made, int slot, region bytes, size_t stride);

/* The slice's rows of a value; or its one row, for every row. */
void bind_rows(dispatch_list *list, dispatch *made, int slot, value_id id);
void bind_whole(dispatch_list *list, dispatch *made, int slot, value_id id);
void bind_part(dispatch_list *list, dispatch *made, int slot, value_id id, size_t first,
               size_t rows);

/* Whether each row of a bound slot starts at a multiple of four words. */
static inline bool rows_are_aligned(const dispatch *made, int slot) {
    return !(made->push.frame.places[slot] & (3 << START_BITS | 3));
}

static inline uint32_t glu_mode(const graph_node *node) {
    return MAP_ACTIVATION + node->activation;
}

static inline uint32_t state_type(const graph_value *state) {
    return state->type == TYPE_F32    ? STATE_F32
           : state->type == TYPE_F16  ? STATE_F16
           : state->type == TYPE_Q8_0 ? STATE_Q8
           : state->type == TYPE_Q4_0 ? STATE_Q4_0
                                      : STATE_Q4_1;
}
