#include <nettle/sha2.h>
#include <stdio.h>

#include "base/alloc.h"
#include "runtime/runner.h"
#include "vision/projector.h"

enum { MAX_PATCHES = 1 << 17 };

static const projector *const projectors[] = {&gemma3_projector, &gemma4v_projector,
                                              &gemma4uv_projector, &idefics3_projector,
                                              &qwen3vl_projector};

struct vision {
    const gguf_file *file;
    gguf_file *own_file; /* NULL if it is in the model's */
    vision_options options;
    const projector *kind;
    vision_config config;
    vision_info info;
    const gguf_tensor *positions;
    runner *run;
    token_layout layout;
    symbol_id token_symbol;
    value_id pixels, learned, places, members, embeddings;
};

/* Opening */

static const char *const patch_stems[] = {"v.patch_embd", "v.patch_embedding", "v.patch_embed"};
static const char *const position_stems[] = {"v.position_embd", "v.position_embedding",
                                             "v.pos_embed"};

/* The first of three stems that has a weight, or else the first. */
static const char *stem_in(const gguf_file *file, const char *const stems[3]) {
    for (size_t i = 1; i < 3; i++)
        if (gguf_find_tensor(file, name_with(stems[i], ".weight").text)) return stems[i];
    return stems[0];
}

static slice string_key(const gguf_file *file, const char *key) {
    slice value;
    keel_error ignored;
    return gguf_get_string(file, key, &value, &ignored) == KEEL_OK ? value : slice_of("");
}

static const projector *embedded_projector(const gguf_file *file) {
    slice architecture = string_key(file, "general.architecture");
    if (!gguf_find_tensor(file, name_with(stem_in(file, patch_stems), ".weight").text)) return NULL;
    for (size_t i = 0; architecture.size && i < COUNT_OF(projectors); i++)
        if (has_word(projectors[i]->architectures, architecture)) return projectors[i];
    return NULL;
}

static keel_status find_projector(vision *v, keel_error *err) {
    slice name = string_key(v->file, "clip.vision.projector_type");
    if (!name.size) name = string_key(v->file, "clip.projector_type");
    v->kind = embedded_projector(v->file);
    for (size_t i = 0; !v->kind && i < COUNT_OF(projectors); i++)
        if (slice_is(name, projectors[i]->name)) v->kind = projectors[i];
    if (v->kind) return KEEL_OK;
    if (!slice_is(string_key(v->file, "general.architecture"), "clip"))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the file whose name starts with mmproj",
                    "%s is not a projector", gguf_path(v->file));
    return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                "add --no-mmproj for text only; docs/guides/pictures.md lists the types that run",
                "%s: unsupported projector type \"%.*s\"", gguf_path(v->file), SLICE_SHOWN(name));
}

static void read_colours(key_reader *keys, const char *suffix, double least, float colours[3]) {
    const gguf_value *given = key_find(keys, suffix);
    bool has_three = given && given->kind == GGUF_F32 && given->count == 3;
    for (size_t c = 0; c < 3; c++) {
        colours[c] = has_three ? (float)gguf_number_at(given, c) : 0.5f;
        if (given && !(has_three && colours[c] >= least && colours[c] <= 1))
            keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                      "key %s must hold three numbers from %g to 1", key_name(keys, suffix).text,
                      least);
    }
}

static void read_layers(key_reader *keys, vision_config *config) {
    config->layers = key_uint(keys, "vision.block_count", 1, 256);
    config->heads = key_uint(keys, "vision.attention.head_count", 1, config->width);
    config->head_size = config->width / config->heads;
    if (config->width % config->heads || config->head_size > MAX_HEAD_SIZE)
        key_invalid(keys, "vision.attention.head_count", config->heads,
                    "cut the width into equal heads of at most 512");
}

static keel_status read_config(vision *v, vision_options options, keel_error *err) {
    char architecture[32];
    slice own = string_key(v->file, "general.architecture");
    snprintf(architecture, sizeof architecture, "%.*s", SLICE_SHOWN(own));
    key_reader keys = {.file = v->file, .architecture = architecture, .err = err};
    vision_config *config = &v->config;
    *config = (vision_config){.min_tokens = options.min_tokens, .max_tokens = options.max_tokens};
    config->width = key_uint(&keys, "vision.embedding_length", 1, 1 << 14);
    if (!v->kind->is_bare) read_layers(&keys, config);
    config->patch = key_uint(&keys, "vision.patch_size", 1, 64);
    config->epsilon = key_float_or(&keys, "vision.attention.layer_norm_epsilon", 0, 1, 1e-6f);
    config->position_rows = v->positions->weights / config->width;
    read_colours(&keys, "vision.image_mean", 0, config->mean);
    read_colours(&keys, "vision.image_std", 0.01, config->deviation);
    if (v->positions->dims[0] != config->width || !config->position_rows)
        key_invalid(&keys, "vision.embedding_length", config->width,
                    "be the width of the learned positions");
    if (keys.status == KEEL_OK) v->kind->configure(&keys, config);
    if (config->max_tokens * config->merge * config->merge > MAX_PATCHES)
        keys_fail(&keys, KEEL_ERROR_UNSUPPORTED, "lower --image-max-tokens",
                  "a picture of %zu tokens is over the limit of %d patches", config->max_tokens,
                  MAX_PATCHES);
    name_map_free(&keys.read);
    return keys.status;
}

/* Qwen's kernel spans two frames of a video, and a picture is both, so the frames are summed. They
 * are two tensors in llama.cpp's files, and one in Ollama's. */
static keel_status add_frames(const vision *v, const char *name, float *kernel, keel_error *err) {
    size_t side = v->config.patch, area = side * side, planes = 3 * (size_t)v->config.width;
    const gguf_tensor *tensor;
    TRY(tensor_get(v->file, name, &tensor, err));
    size_t frames = tensor->weights == 2 * planes * area ? 2 : 1;
    float *stored;
    TRY(tensor_read_floats(v->file, name,
                           frames == 2 ? SHAPE(planes, 2, side, side)
                                       : SHAPE(v->config.width, 3, side, side),
                           &stored, err));
    for (size_t i = 0; i < frames * planes * area; i++)
        kernel[i / (frames * area) * area + i % area] += stored[i];
    mem_free(stored);
    return KEEL_OK;
}

static value_id embed_patches(vision *v, tower *t) {
    const char *stem = stem_in(v->file, patch_stems);
    tensor_name first = name_with(stem, ".weight"), second = name_with(stem, ".weight.1");
    size_t inputs = network_cols(t->net, v->pixels);
    /* The tensor bounds the size that the keys give. */
    if (network_side(t->net, first.text, 3) < v->config.width && !network_failed(t->net))
        error_set(&t->b->error, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: tensor %s is too small",
                  gguf_path(v->file), first.text);
    if (network_failed(t->net)) return NO_VALUE;
    float *kernel = NEW_ARRAY(float, v->config.width *inputs);
    keel_status status = kernel ? add_frames(v, first.text, kernel, &t->b->error)
                                : FAIL_MEMORY(&t->b->error, "the projector");
    if (status == KEEL_OK && network_has(t->net, second.text))
        (void)add_frames(v, second.text, kernel, &t->b->error);
    value_id weight = network_constant(t->net, first.text, kernel, v->config.width, inputs);
    mem_free(kernel);
    value_id x = layer_optional_bias(t->net, stem, build_matmul(t->b, weight, v->pixels));
    return build_add(t->b, x, v->learned);
}

static bool is_of_projector(slice name) {
    return slice_starts_with(name, slice_of("v.")) || slice_starts_with(name, slice_of("mm."));
}

/* The tensors that are no part of the vision, and those that are read on the host. */
static bool is_used_elsewhere(const void *user, slice name) {
    static const char *const parts[] = {"mm.a.",   "v.patch_embe",     "v.patch_embd", "v.pos",
                                        ".input_", "input_projection", ".output_m"};
    (void)user;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (memmem(name.data, name.size, parts[i], strlen(parts[i]))) return true;
    return !is_of_projector(name);
}

/* A file in F32 asks for precision, and any other for speed. */
static tensor_type key_type(const gguf_file *file) {
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        if (gguf_tensor_at(file, i)->type != TYPE_F32) return TYPE_F16;
    return TYPE_F32;
}

static keel_status build_network(vision *v, keel_error *err) {
    const vision_config *config = &v->config;
    size_t members = (size_t)config->merge * config->merge;
    TRY(runner_create(v->file, "the projector", &v->run, err));
    tower t = {.net = &v->run->net, .b = &v->run->net.b, .config = config};
    row_count tokens = build_symbol(t.b, config->max_tokens);
    row_count patches = build_multiple(t.b, tokens, members);
    v->token_symbol = tokens.symbol;
    v->pixels =
        build_input(t.b, "pixels", TYPE_F32, patches, 3 * (size_t)config->patch * config->patch);
    t.learned = v->learned =
        build_input(t.b, "learned positions", TYPE_F32, patches, config->width);
    t.places = v->places = build_input(t.b, "places", TYPE_I32, patches, 2);
    t.members = v->members = build_input(t.b, "members", TYPE_I32, tokens, members);
    v->layout = layout_create(t.net, patches, 1, config->max_tokens * members);
    if (!v->kind->is_bare)
        t.store =
            kv_store_create(t.net, &v->layout, key_type(v->file), config->heads, config->head_size);
    v->embeddings = v->kind->build(&t, v->kind->is_bare ? v->pixels : embed_patches(v, &t));
    build_output(t.b, "embeddings", v->embeddings);
    v->info.width = network_cols(t.net, v->embeddings);
    network_refuse_unbound(t.net, is_used_elsewhere, NULL);
    return runner_finish(v->run, err);
}

/* Any training changes the start of a tensor, and reading them whole would take seconds. */
static void survey_tensors(vision *v) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    for (size_t i = 0; i < gguf_tensor_count(v->file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(v->file, i);
        if (!is_of_projector(tensor->name)) continue;
        v->info.weight_bytes += tensor->bytes;
        sha256_update(&hash, MIN(tensor->bytes, 256), tensor->data);
    }
    sha256_digest(&hash, sizeof v->info.digest, v->info.digest);
}

static keel_status read_projector(void *self, keel_error *err) {
    vision *v = self;
    TRY(find_projector(v, err));
    v->info.projector = v->kind->name;
    TRY(tensor_get(v->file, name_with(stem_in(v->file, position_stems), ".weight").text,
                   &v->positions, err));
    TRY(read_config(v, v->options, err));
    survey_tensors(v);
    return build_network(v, err);
}

/* A projector for another model of the same width would still load, and show it nonsense. */
static keel_status check_match(const vision *v, const model *m, keel_error *err) {
    const model_info *info = model_describe(m);
    if (has_word(v->kind->architectures, slice_of(info->architecture)) &&
        v->info.width == picture_width(info))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "give the projector that was published with this model",
                "%s is a %s projector for a width of %zu, but the model is a %s of width %zu",
                gguf_path(v->file), v->kind->name, v->info.width, info->architecture,
                picture_width(info));
}

static keel_status open_for(vision *v, const model *m, const char *path, keel_error *err) {
    if (v->options.max_tokens && v->options.min_tokens > v->options.max_tokens)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "lower the first, or raise the second",
                    "--image-min-tokens is over --image-max-tokens");
    if (path) TRY(gguf_open(path, &v->own_file, err));
    v->file = path ? v->own_file : model_file(m);
    TRY(gguf_use(v->file, read_projector, v, err));
    return check_match(v, m, err);
}

keel_status vision_open(const model *m, const char *path, vision_options options, vision **opened,
                        keel_error *err) {
    *opened = NULL;
    if (!path && !embedded_projector(model_file(m))) return KEEL_OK;
    vision *v = NEW(vision);
    if (!v) return FAIL_MEMORY(err, "the projector");
    v->options = options;
    keel_status status = open_for(v, m, path, err);
    if (status == KEEL_OK)
        *opened = v;
    else
        vision_close(v);
    return status;
}

void vision_close(vision *v) {
    if (!v) return;
    runner_free(v->run);
    gguf_close(v->own_file);
    mem_free(v);
}

const vision_info *vision_describe(const vision *v) {
    return &v->info;
}

keel_status vision_load(vision *v, const device_set *devices, engine_options *engine,
                        keel_error *err) {
    /* -ngl counts the language model's layers, so only its zero applies here. */
    bool stays_on_cpu = v->options.stays_on_cpu || engine->offload.layers == 0;
    memory_room room =
        memory_room_of(devices, &(offload_options){.layers = stays_on_cpu ? 0 : LAYERS_AUTO});
    room.require_gpu = false;
    for (size_t place = 0; place <= devices->gpu_count; place++)
        room.taken[place] = engine->set_aside[place];
    TRY(runner_place(v->run, &room, err));
    for (size_t place = 0; place <= devices->gpu_count; place++) {
        *(place == HOST ? &v->info.host_bytes : &v->info.gpu_bytes) +=
            room.taken[place] - engine->set_aside[place];
        engine->set_aside[place] = room.taken[place];
    }
    engine->picture_tokens = v->config.max_tokens;
    return runner_load(v->run, engine->progress, err);
}

/* Cutting */

picture_tile *tiled_picture_add(tiled_picture *cut, const char *before) {
    if (!RESERVE(cut->tiles, cut->capacity, cut->count + 1)) return NULL;
    picture_tile *tile = &cut->tiles[cut->count++];
    *tile = (picture_tile){0};
    snprintf(tile->before, sizeof tile->before, "%s", before);
    return tile;
}

keel_status tiled_picture_add_resized(tiled_picture *cut, const char *before, const picture *whole,
                                      size_t width, size_t height, resize_filter filter,
                                      keel_error *err) {
    picture_tile *tile = tiled_picture_add(cut, before);
    if (!tile) return FAIL_MEMORY(err, "the picture's tiles");
    return picture_resize(whole, width, height, filter, &tile->pixels, err);
}

keel_status vision_cut(const vision *v, const picture *whole, tiled_picture *cut, keel_error *err) {
    *cut = (tiled_picture){0};
    TRY(v->kind->cut(&v->config, whole, cut, err));
    size_t unit = (size_t)v->config.patch * v->config.merge;
    for (picture_tile *tile = cut->tiles; tile < cut->tiles + cut->count; tile++) {
        tile->columns = tile->pixels.width / unit;
        tile->rows = tile->pixels.height / unit;
    }
    return KEEL_OK;
}

void tiled_picture_free(tiled_picture *cut) {
    for (size_t i = 0; i < cut->count; i++) picture_free(&cut->tiles[i].pixels);
    mem_free(cut->tiles);
    *cut = (tiled_picture){0};
}

/* Encoding */

static patch_place place_in_tile(const vision_config *config, const picture_tile *tile,
                                 size_t patch) {
    size_t merge = config->merge, token = patch / (merge * merge), member = patch % (merge * merge);
    return (patch_place){token % tile->columns * merge + member % merge,
                         token / tile->columns * merge + member / merge, tile->columns * merge,
                         tile->rows * merge};
}

/* A plane for each colour, as the kernel has them. */
static void fill_pixels(const vision_config *config, const picture *from, patch_place place,
                        float *row) {
    size_t side = config->patch;
    for (size_t c = 0; c < 3; c++) {
        float gain = 1 / (255 * config->deviation[c]);
        float shift = config->mean[c] / config->deviation[c];
        for (size_t y = 0; y < side; y++) {
            const uint8_t *in = from->rgb + 3 * side * (place.y * from->width + place.x);
            for (size_t x = 0; x < side; x++)
                *row++ = (float)in[3 * (y * from->width + x) + c] * gain - shift;
        }
    }
}

/* It uses the row after its own as scratch. */
static void fill_learned(const vision *v, patch_place place, float *row) {
    size_t width = v->config.width, bytes = type_row_bytes(v->positions->type, width);
    position_mix mix = v->kind->position(&v->config, place);
    memset(row, 0, width * sizeof *row);
    for (size_t i = 0; i < mix.count; i++) {
        type_decode_row(v->positions->type, v->positions->data + mix.rows[i] * bytes, width,
                        row + width);
        for (size_t c = 0; c < width; c++) row[c] += mix.shares[i] * row[width + c];
    }
}

static keel_status write_inputs(vision *v, const picture_tile *tile, size_t patches, float *floats,
                                int32_t *numbers, keel_error *err) {
    const vision_config *config = &v->config;
    size_t inputs = network_cols(&v->run->net, v->pixels);
    for (size_t i = 0; i < patches; i++)
        fill_pixels(config, &tile->pixels, place_in_tile(config, tile, i), floats + i * inputs);
    TRY(runner_write(v->run, v->pixels, floats, err));
    for (size_t i = 0; i < patches; i++) {
        patch_place place = place_in_tile(config, tile, i);
        fill_learned(v, place, floats + i * config->width);
        numbers[2 * i] = (int32_t)place.x;
        numbers[2 * i + 1] = (int32_t)place.y;
    }
    TRY(runner_write(v->run, v->learned, floats, err));
    TRY(runner_write(v->run, v->places, numbers, err));
    for (size_t i = 0; i < patches; i++) numbers[i] = (int32_t)i;
    TRY(runner_write(v->run, v->members, numbers, err));
    return runner_write_layout(v->run, &v->layout, &(token_run){0, 0, patches}, 1, err);
}

typedef struct {
    vision *v;
    const picture_tile *tile;
    float *embeddings;
} encoding;

static keel_status encode(void *user, keel_error *err) {
    const encoding *job = user;
    vision *v = job->v;
    const picture_tile *tile = job->tile;
    symbol_sizes sizes = {0};
    size_t tokens = sizes.of[v->token_symbol] = tile->columns * tile->rows;
    TRY(runner_begin(v->run, sizes, err));
    size_t patches = runner_rows(v->run, v->pixels);
    size_t widest = MAX(network_cols(&v->run->net, v->pixels), v->config.width);
    float *floats = NEW_ARRAY(float, (patches + 1) * widest);
    int32_t *numbers = NEW_ARRAY(int32_t, 2 * patches);
    keel_status status = floats && numbers ? write_inputs(v, tile, patches, floats, numbers, err)
                                           : FAIL_MEMORY(err, "the picture's patches");
    mem_free(numbers);
    mem_free(floats);
    if (status == KEEL_OK) status = runner_run(v->run, err);
    return status == KEEL_OK ? runner_read(v->run, v->embeddings, 0, tokens, job->embeddings, err)
                             : status;
}

keel_status vision_encode(vision *v, const picture_tile *tile, float *embeddings, keel_error *err) {
    return gguf_use(v->file, encode, &(encoding){v, tile, embeddings}, err);
}
