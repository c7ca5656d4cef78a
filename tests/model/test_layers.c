/* A head size for each kind of layer, layers that read an
 * earlier one's cache, and rotary positions that differ from the caches'. The architecture here is
 * attention alone, and is checked against plain loops in double precision. */
#include <math.h>
#include <stdio.h>

#include "device/devices.h"
#include "model/architectures.h"
#include "runtime/network_weights.h"
#include "runtime/tally.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/random_tensor.h"
#include "support/tiny_model.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "", {WIDTH}, 0},
    {LAYER, "attn_q", "", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "", {WIDTH, QUERIES}, 0},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config->sharing_layers = key_uint(keys, "attention.shared_kv_layers", 0, MAX_LAYERS);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_attention(d, decoder_rope(d, decoder_qkv(d, x), ROPE_HALVES), &x);
    return build_add(d->b, decoder_linear(d, "attn_output", h), x);
}

static const architecture sharing = {.name = "sharing",
                                     .tensors = tensors,
                                     .final_norm = "output_norm",
                                     .configure = configure,
                                     .layer = layer};

/* Even layers have a window. The last three read the caches of layers 1, 2 and 1. */
enum { LAYERS = 6, STORING = 3, COLUMNS = 12, QUERY_HEADS = 2, WINDOW = 9, LENGTH = 70 };
enum { FULL_HEAD = 16, WINDOW_HEAD = 8 };

static size_t head_size(size_t index) {
    return index % 2 ? FULL_HEAD : WINDOW_HEAD;
}

static keel_error err;
static token_id prompt[LENGTH];

static void add_keys(gguf_writer *writer, uint32_t storing) {
    const struct {
        const char *name;
        uint32_t value;
    } keys[] = {
        {"sharing.block_count", LAYERS},
        {"sharing.context_length", 1024},
        {"sharing.embedding_length", COLUMNS},
        {"sharing.feed_forward_length", 1},
        {"sharing.attention.head_count", QUERY_HEADS},
        {"sharing.attention.head_count_kv", 1},
        {"sharing.attention.key_length", FULL_HEAD},
        {"sharing.attention.key_length_swa", WINDOW_HEAD},
        {"sharing.attention.value_length_swa", WINDOW_HEAD},
        {"sharing.rope.dimension_count_swa", WINDOW_HEAD},
        {"sharing.attention.sliding_window", WINDOW},
        {"sharing.attention.sliding_window_pattern", 2},
        {"sharing.attention.shared_kv_layers", LAYERS - storing},
        {"sharing.attention.layer_norm_rms_epsilon", 0},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) gguf_add_u32(writer, keys[i].name, keys[i].value);
}

static keel_status try_opening(uint32_t storing, tiny_model *tiny) {
    test_path path = scratch_path("sharing.gguf");
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    add_keys(writer, storing);
    size_t dims[2 + 4 * LAYERS][2] = {{COLUMNS, TINY_VOCAB}, {COLUMNS, 1}}, count = 2;
    gguf_add_tensor(writer, slice_of("token_embd.weight"), TYPE_F32, 2, dims[0]);
    gguf_add_tensor(writer, slice_of("output_norm.weight"), TYPE_F32, 2, dims[1]);
    for (size_t i = 0; i < LAYERS; i++) {
        const char *const names[] = {"q", "output", "k", "v"};
        size_t size = head_size(i);
        const size_t sides[][2] = {{COLUMNS, QUERY_HEADS * size},
                                   {QUERY_HEADS * size, COLUMNS},
                                   {COLUMNS, size},
                                   {COLUMNS, size}};
        for (size_t j = 0; j < (i < storing ? 4 : 2); j++) {
            char name[48];
            snprintf(name, sizeof name, "blk.%zu.attn_%s.weight", i, names[j]);
            gguf_add_tensor(writer, slice_of(name), TYPE_F32, 2, sides[j]);
            memcpy(dims[count++], sides[j], sizeof sides[j]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        float weights[TINY_VOCAB * COLUMNS];
        random_tensor(TYPE_F32, dims[i][1], dims[i][0], i, weights);
        CHECK_OK(gguf_writer_write(writer, weights, dims[i][0] * dims[i][1] * sizeof(float), &err));
    }
    CHECK_OK(gguf_writer_commit(writer, &err));
    *tiny = (tiny_model){0};
    CHECK_OK(gguf_open(path.text, &tiny->file, &err));
    CHECK_OK(device_open("reference", &(device_options){0}, &tiny->devices.cpu, &err));
    tiny_prompt(1, prompt, LENGTH);
    return model_open_as(tiny->file, &sharing, &tiny->m, &err);
}

static tiny_model open_model(void) {
    tiny_model tiny;
    CHECK_OK(try_opening(STORING, &tiny));
    return tiny;
}

static engine_options exact_options(size_t context, size_t batch) {
    engine_options options = tiny_options(context, batch, 1);
    options.key_type = options.value_type = TYPE_F32;
    options.many_logits = true;
    return options;
}

/* The plain loops */

static double wanted[LENGTH][TINY_VOCAB];

static void multiply(const gguf_tensor *matrix, const double *x, double *y) {
    const float *weights = (const float *)matrix->data;
    for (size_t row = 0; row < matrix->dims[1]; row++) {
        y[row] = 0;
        for (size_t i = 0; i < matrix->dims[0]; i++) y[row] += *weights++ * x[i];
    }
}

static const gguf_tensor *matrix_of(const gguf_file *file, size_t index, const char *part) {
    char name[48];
    snprintf(name, sizeof name, "blk.%zu.attn_%s.weight", index, part);
    return gguf_find_tensor(file, name);
}

static void rotate(double *head, size_t size, double position) {
    for (size_t half = size / 2, i = 0; i < half; i++) {
        double angle = position * pow(10000, -(double)i / (double)half);
        double first = head[i], second = head[half + i];
        head[i] = first * cos(angle) - second * sin(angle);
        head[half + i] = first * sin(angle) + second * cos(angle);
    }
}

static double keys[STORING][LENGTH][FULL_HEAD], values[STORING][LENGTH][FULL_HEAD];

static void attend(size_t index, size_t token, const double *query, double *mixed) {
    size_t size = head_size(index), owner = index < STORING ? index : 2 - index % 2;
    double total = 0;
    for (size_t t = index % 2 || token < WINDOW ? 0 : token + 1 - WINDOW; t <= token; t++) {
        double score = 0;
        for (size_t i = 0; i < size; i++) score += query[i] * keys[owner][t][i];
        double weight = exp(score / sqrt((double)size));
        for (size_t i = 0; i < size; i++) mixed[i] += weight * values[owner][t][i];
        total += weight;
    }
    for (size_t i = 0; i < size; i++) mixed[i] /= total;
}

static void add_layer(const gguf_file *file, size_t index, size_t token, double turn, double *x) {
    size_t size = head_size(index);
    if (index < STORING) {
        multiply(matrix_of(file, index, "k"), x, keys[index][token]);
        multiply(matrix_of(file, index, "v"), x, values[index][token]);
        rotate(keys[index][token], size, turn);
    }
    double queries[QUERY_HEADS * FULL_HEAD] = {0}, mixed[QUERY_HEADS * FULL_HEAD] = {0},
                                 y[COLUMNS] = {0};
    multiply(matrix_of(file, index, "q"), x, queries);
    for (size_t at = 0; at < QUERY_HEADS * size; at += size) {
        rotate(queries + at, size, turn);
        attend(index, token, queries + at, mixed + at);
    }
    multiply(matrix_of(file, index, "output"), mixed, y);
    for (size_t i = 0; i < COLUMNS; i++) x[i] += y[i];
}

/* With no `turns`, each token is rotated by its place. */
static void work_out_answers(const gguf_file *file, const int32_t *turns) {
    const gguf_tensor *embedding = gguf_find_tensor(file, "token_embd.weight");
    const float *gain = (const float *)gguf_find_tensor(file, "output_norm.weight")->data;
    for (size_t t = 0; t < LENGTH; t++) {
        double x[COLUMNS], squares = 0;
        const float *row = (const float *)embedding->data + (size_t)prompt[t] * COLUMNS;
        for (size_t i = 0; i < COLUMNS; i++) x[i] = row[i];
        for (size_t i = 0; i < LAYERS; i++) add_layer(file, i, t, turns ? turns[t] : (double)t, x);
        for (size_t i = 0; i < COLUMNS; i++) squares += x[i] * x[i];
        for (size_t i = 0; i < COLUMNS; i++) x[i] *= gain[i] / sqrt(squares / COLUMNS);
        multiply(embedding, x, wanted[t]);
    }
}

static bool check_row(void *rows_seen, size_t index, const float *logits) {
    double errors = 0, squares = 0;
    for (size_t i = 0; i < TINY_VOCAB; i++) {
        errors += pow(logits[i] - wanted[index][i], 2);
        squares += pow(wanted[index][i], 2);
    }
    CHECK_THAT(sqrt(errors / squares) < 1e-4, "row %zu is off by %g", index,
               sqrt(errors / squares));
    ++*(size_t *)rows_seen;
    return true;
}

static void check_run(tiny_model *tiny, engine_options options, size_t outputs) {
    size_t rows = 0;
    work_out_answers(tiny->file, NULL);
    tiny_start(tiny, options);
    CHECK_OK(
        engine_feed(tiny->e, &(engine_chunk){0, prompt, LENGTH, outputs}, check_row, &rows, &err));
    CHECK(rows == outputs);
}

/* The tests */

TEST(layers_with_their_own_head_sizes_and_shared_caches_compute_rightly) {
    device *dev;
    for (size_t index = 1; (dev = open_listed_device(index, 1)); index++) {
        tiny_model tiny = open_model();
        tiny_move_to(&tiny, dev);
        check_run(&tiny, exact_options(LENGTH, 33), LENGTH);
        check_run(&tiny, exact_options(LENGTH, 33), 2);
        tiny_close(&tiny);
    }
}

TEST(a_cache_and_its_readers_may_be_on_different_devices) {
    tiny_model tiny = open_model();
    tiny.devices.gpus[tiny.devices.gpu_count++] = &open_plain_fake_gpu(0)->base;
    engine_options options = exact_options(LENGTH, 33);
    for (options.offload.layers = 1; options.offload.layers <= LAYERS; options.offload.layers++)
        check_run(&tiny, options, LENGTH);
    tiny_close(&tiny);
}

TEST(a_shared_cache_is_counted_once) {
    tiny_model tiny = open_model();
    const model_info *info = model_describe(tiny.m);
    CHECK(info->cache_count == STORING && info->head_size == FULL_HEAD);
    for (size_t i = 0; i < STORING; i++) CHECK(info->caches[i].head_size == head_size(i));

    /* Only layer 1 has a cache that grows with the context. */
    tiny.devices.gpus[tiny.devices.gpu_count++] = &open_plain_fake_gpu(0)->base;
    static fit_problem problems[2];
    memory_needs needs[2];
    for (size_t i = 0; i < 2; i++) {
        engine_options options = exact_options(512 * (i + 1), 8);
        options.snapshots = 0; /* their room in the windows' pool grows with the context */
        CHECK_OK(memory_count(tiny.m, tiny.devices.cpu, &options, &needs[i], &err));
        problems[i].gpu_count = 1;
        tally counted;
        CHECK_OK(tally_search(&(workload){tiny.m, &tiny.devices, &options},
                              (engine_layout){.context = options.context}, &options.offload,
                              &problems[i], &counted, &err));
    }
    size_t growth = sizeof(float[512][2][FULL_HEAD]);
    CHECK(needs[1].kv_cache - needs[0].kv_cache == growth);
    for (size_t i = 0; i < LAYERS; i++)
        CHECK(problems[1].layers[i].bytes - problems[0].layers[i].bytes == (i == 1 ? growth : 0));
    tiny_close(&tiny);
}

TEST(a_layer_needs_a_cache_of_its_own_kind) {
    tiny_model tiny;
    CHECK_FAILS(try_opening(1, &tiny), KEEL_ERROR_FORMAT, "layer 1 has no cache");
    tiny_close(&tiny);
}

/* As for the rows of a picture, several tokens have one rotary position. */
TEST(rotary_positions_are_apart_from_the_caches) {
    tiny_model tiny = open_model();
    int32_t places[LENGTH], turns[LENGTH], zeros[LENGTH] = {0}, length = LENGTH;
    for (int32_t i = 0; i < LENGTH; i++) places[i] = i, turns[i] = i / 5;
    work_out_answers(tiny.file, turns);

    engine_options options = exact_options(LENGTH, LENGTH);
    blueprint print;
    state_set *states;
    executable *exe;
    CHECK_OK(blueprint_create(tiny.m, &tiny.devices, &options, &(engine_layout){.context = LENGTH},
                              &print, &err));
    const plan_options *plan = &print.buckets[print.bucket_count - 1];
    CHECK_OK(weights_reserve(print.on.weights, &err));
    CHECK_OK(network_load_weights(print.pass.net, print.on.weights, (progress_handler){0}, &err));
    CHECK_OK(states_create_placed(&print.on.weights->where, &states, &err));
    CHECK_OK(executable_create(print.on.weights, states, plan, &exe, &err));

    const forward_inputs *in = &print.pass.inputs;
    const struct {
        value_id input;
        const int32_t *data;
        size_t rows;
    } writes[] = {
        {in->tokens, prompt, LENGTH},           {in->positions, places, LENGTH},
        {in->rope_positions, turns, LENGTH},    {in->sequences, zeros, LENGTH},
        {in->slots[POOL_FULL], places, LENGTH}, {in->slots[POOL_WINDOW], places, LENGTH},
        {in->output_rows, places, LENGTH},      {in->output_positions, places, LENGTH},
        {in->output_sequences, zeros, LENGTH},  {in->lengths, &length, 1},
        {in->pages[POOL_FULL], places, 1},      {in->pages[POOL_WINDOW], places, 1},
    };
    for (size_t i = 0; i < COUNT_OF(writes); i++)
        CHECK_OK(executable_write(exe, writes[i].input, writes[i].data, writes[i].rows, &err));
    CHECK_OK(executable_run(exe, &plan->bounds, &err));
    static float logits[LENGTH][TINY_VOCAB];
    CHECK_OK(executable_read(exe, print.pass.logits, 0, LENGTH, logits, &err));
    for (size_t rows = 0; rows < LENGTH;) check_row(&rows, rows, logits[rows]);
    executable_free(exe);
    states_free(states);
    blueprint_free(&print);
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_with_their_own_head_sizes_and_shared_caches_compute_rightly),
        cmocka_unit_test(a_cache_and_its_readers_may_be_on_different_devices),
        cmocka_unit_test(a_shared_cache_is_counted_once),
        cmocka_unit_test(a_layer_needs_a_cache_of_its_own_kind),
        cmocka_unit_test(rotary_positions_are_apart_from_the_caches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
