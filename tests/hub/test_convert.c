/* Bad inputs, failed allocations and cancelling. tests/program/test_convert*.py check the results
 * against transformers and llama.cpp. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "hub/convert.h"
#include "os/file.h"
#include "os/paths.h"
#include "os/tree.h"
#include "support/unit.h"

static keel_error err;

/* In JSON the last of two equal keys wins, so a test can override any of these. */
static const char base_config[] =
    "'model_type':'llama','vocab_size':6,'hidden_size':32,'intermediate_size':32,"
    "'num_hidden_layers':1,'num_attention_heads':2,'num_key_value_heads':2,"
    "'tie_word_embeddings':true";
static const char base_tokenizer[] =
    "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false},"
    "'added_tokens':[{'id':3,'content':'<s>','special':true}],"
    "'model':{'type':'BPE','vocab':{'a':0,'b':1,'ab':2},'merges':['a b']}";

/* The pieces "a" and "b", then a trainer with BPE and byte fallback, and a normalizer. */
static const char sentencepiece_model[] = "\x0a\x08\x0a\x01\x61\x15\x00\x00\x80\xbf"
                                          "\x0a\x05\x0a\x01\x62\x18\x03"
                                          "\x12\x05\x18\x02\x98\x02\x01"
                                          "\x1a\x02\x20\x00";

static const struct {
    const char *name, *shape;
    size_t weights;
} tensors[] = {
    {"embed_tokens", "6,32", 192},
    {"norm", "32", 32},
    {"layers.0.input_layernorm", "32", 32},
    {"layers.0.post_attention_layernorm", "32", 32},
    {"layers.0.self_attn.q_proj", "32,32", 1024},
    {"layers.0.self_attn.k_proj", "32,32", 1024},
    {"layers.0.self_attn.v_proj", "32,32", 1024},
    {"layers.0.self_attn.o_proj", "32,32", 1024},
    {"layers.0.mlp.gate_proj", "32,32", 1024},
    {"layers.0.mlp.up_proj", "32,32", 1024},
    {"layers.0.mlp.down_proj", "32,32", 1024},
};

static int model_number;

static test_path in_model(const char *name) {
    char path[128];
    snprintf(path, sizeof path, "model %d/%s", model_number, name);
    return scratch_path(path);
}

static void put_file(const char *name, const void *data, size_t size) {
    char path[128];
    snprintf(path, sizeof path, "model %d/%s", model_number, name);
    scratch_file(path, data, size);
}

/* An object of the members in `base` and `extra`, which are written with ' for ". */
static strbuf json_object_of(const char *base, const char *extra) {
    strbuf text = {0};
    strbuf_printf(&text, "{%s%s%s}", base, *base && *extra ? "," : "", extra);
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '\'') text.data[i] = '"';
    return text;
}

static void put_json(const char *name, const char *base, const char *extra) {
    strbuf text = json_object_of(base, extra);
    put_file(name, text.data, text.size);
    strbuf_free(&text);
}

static void put_weights(const char *name, const char *extra_entries, float last_weight) {
    strbuf entries = {0}, file = {0};
    size_t end = 0;
    for (size_t i = 0; i < COUNT_OF(tensors); end += 4 * tensors[i++].weights)
        strbuf_printf(
            &entries, "%s'model.%s.weight':{'dtype':'F32','shape':[%s],'data_offsets':[%zu,%zu]}",
            i ? "," : "", tensors[i].name, tensors[i].shape, end, end + 4 * tensors[i].weights);
    strbuf header = json_object_of(entries.data, extra_entries);
    uint64_t header_bytes = header.size;
    strbuf_append(&file, &header_bytes, sizeof header_bytes);
    strbuf_append(&file, header.data, header.size);
    rng generator = {1};
    for (size_t at = 4; at <= end; at += 4) {
        float weight = at == end ? last_weight : (float)rng_unit(&generator) - 0.5f;
        strbuf_append(&file, &weight, sizeof weight);
    }
    put_file(name, file.data, file.size);
    strbuf_free(&entries);
    strbuf_free(&header);
    strbuf_free(&file);
}

static void new_model(void) {
    model_number++;
    put_json("config.json", base_config, "");
    put_json("tokenizer.json", base_tokenizer, "");
    put_json("tokenizer_config.json", "'bos_token':'<s>','chat_template':'hi'",
             "'model_max_length':1000000000000000019884624838656");
    put_weights("model.safetensors", "", 1);
}

static void remove_file(const char *name) {
    CHECK(unlink(in_model(name).text) == 0);
}

static void shard_weights(const char *weight_map) {
    remove_file("model.safetensors");
    put_weights("one.safetensors", "", 1);
    put_json("model.safetensors.index.json", weight_map, "");
}

static void use_sentencepiece(void) {
    remove_file("tokenizer.json");
    put_file("tokenizer.model", sentencepiece_model, sizeof sentencepiece_model - 1);
}

static keel_status convert(const char *input, const char *output, const char *type) {
    test_path from = in_model(input), to = in_model(output);
    return convert_model(&(convert_options){from.text, to.text, type, .threads = 1}, &err);
}

static void check_nothing_was_left(void) {
    strbuf names = {0};
    CHECK_OK(folder_names(in_model("").text, &names, &err));
    CHECK(memmem(names.data, names.size, "out.gguf", 8) == NULL);
    strbuf_free(&names);
}

static void check_refused(keel_status status, const char *words) {
    CHECK_FAILS(convert("", "out.gguf", NULL), status, words);
    check_nothing_was_left();
}

typedef struct {
    const char *json;
    keel_status status;
    const char *words;
} refusal;

#define INVALID KEEL_ERROR_FORMAT
#define UNSUPPORTED KEEL_ERROR_UNSUPPORTED
#define GEMMA "'model_type':'gemma3_text',"
#define QWEN_MOE "'model_type':'qwen3_moe','norm_topk_prob':true,"

TEST(type_names) {
    const char *name;
    CHECK_OK(convert_check_type("q4_k", &name, &err));
    assert_string_equal(name, "Q4_K_M");
    CHECK_FAILS(convert_check_type("Q2_K", &name, &err), KEEL_ERROR_ARGUMENT, "Q2_K");
    new_model();
    for (size_t i = 0; convert_type_at(i); i++) {
        CHECK_FAILS(convert("", "out.gguf", "Q9"), KEEL_ERROR_ARGUMENT, "Q9");
        CHECK(strstr(err.remedy, convert_type_at(i)));
        CHECK_OK(convert("", "out.gguf", convert_type_at(i)));
    }
}

TEST(files_that_a_download_needs) {
    CHECK(convert_reads_file("tokenizer.model"));
    CHECK(convert_reads_file("model-00002-of-00004.safetensors"));
    CHECK(!convert_reads_file("consolidated.safetensors"));
    CHECK(!convert_reads_file("consolidated-00001-of-00002.safetensors"));
    CHECK(!convert_reads_file("original/model-00002-of-00004.safetensors"));
    CHECK(!convert_reads_file("pytorch_model-00001-of-00002.bin"));
}

TEST(a_bad_config_is_refused_before_any_other_file_is_read) {
    static const refusal cases[] = {
        {"'model_type':'gpt2'", UNSUPPORTED, "unsupported architecture gpt2"},
        {"'architectures':['LlamaForTokenClassification']", UNSUPPORTED, "ForTokenClassification"},
        {"'model_type':null", INVALID, "neither architectures nor model_type"},
        {"'quantization_config':{'quant_method':'awq'}", UNSUPPORTED, "quantized (awq)"},
        {"'hidden_size':", INVALID, "invalid JSON"},
        {"'hidden_size':0", INVALID, "hidden_size"},
        {"'hidden_size':32.5", INVALID, "hidden_size"},
        {"'num_attention_heads':'2'", INVALID, "num_attention_heads"},
        {"'num_hidden_layers':5000", INVALID, "num_hidden_layers is over the limit"},
        {"'vocab_size':5000000", INVALID, "vocab_size is over the limit"},
        {"'num_key_value_heads':3", INVALID, "must divide"},
        {"'head_dim':7", INVALID, "head_dim"},
        {"'rms_norm_eps':-1", INVALID, "rms_norm_eps"},
        {"'mlp_bias':1", INVALID, "mlp_bias"},
        {"'hidden_act':'relu'", UNSUPPORTED, "relu"},
        {"'is_causal':false", UNSUPPORTED, "is_causal"},
        {"'per_layer_config':{'0':{}}", UNSUPPORTED, "per_layer_config"},
        {"'layer_types':[]", INVALID, "layer_types"},
        {"'layer_types':['linear_attention']", UNSUPPORTED, "linear_attention"},
        {"'partial_rotary_factor':0.5", UNSUPPORTED, "partial_rotary_factor"},
        {"'rope_scaling':4", INVALID, "rope_scaling"},
        {"'rope_scaling':{'type':'dynamic','factor':2}", UNSUPPORTED, "dynamic"},
        {"'rope_parameters':{'rope_type':'linear'}", INVALID, "factor"},
        {"'rope_scaling':{'type':'yarn','truncate':false}", UNSUPPORTED, "truncate"},
        {"'rope_scaling':{'type':'llama3','low_freq_factor':9}", INVALID, "low_freq_factor"},
        {"'model_type':'qwen2','rope_scaling':{'type':'llama3'}", UNSUPPORTED, "llama3"},
        {"'model_type':'qwen3','attention_bias':true", UNSUPPORTED, "attention_bias"},
        {"'model_type':'mixtral','num_experts_per_tok':9", INVALID, "only 8 experts"},
        {"'model_type':'qwen3_moe'", UNSUPPORTED, "norm_topk_prob"},
        {QWEN_MOE "'mlp_only_layers':[0]", UNSUPPORTED, "mlp_only_layers"},
        {"'layer_types':['conv']", UNSUPPORTED, "conv"},
        {"'model_type':'lfm2','conv_L_cache':33", UNSUPPORTED, "conv_L_cache"},
        {"'model_type':'lfm2','conv_bias':true", UNSUPPORTED, "conv_bias"},
        {"'model_type':'lfm2','full_attn_idxs':[1]", INVALID, "full_attn_idxs"},
        {"'model_type':'lfm2','block_ffn_dim_multiplier':1e30", INVALID, "width"},
        {GEMMA "'attn_logit_softcapping':50", UNSUPPORTED, "attn_logit_softcapping"},
        {GEMMA "'sliding_window':null", INVALID, "sliding_window"},
        {GEMMA "'rope_scaling':{'type':'yarn','attention_factor':2}", UNSUPPORTED, "attention_f"},
        {GEMMA "'rope_parameters':{'sliding_attention':{'type':'yarn'}}", UNSUPPORTED, "sliding_"},
        {GEMMA "'num_hidden_layers':2,'layer_types':['full_attention','sliding_attention']",
         UNSUPPORTED, "layer_types must repeat"},
    };
    model_number++;
    put_json("config.json", base_config, "");
    CHECK_OK(convert_check_config(in_model("").text, &err));
    for (const refusal *bad = cases; bad < cases + COUNT_OF(cases); bad++) {
        put_json("config.json", base_config, bad->json);
        CHECK_FAILS(convert_check_config(in_model("").text, &err), bad->status, bad->words);
        check_refused(bad->status, bad->words);
    }
}

TEST(weights_must_match_the_config) {
    static const refusal cases[] = {
        {"'num_hidden_layers':2", INVALID, "model.layers.1.input_layernorm.weight is missing"},
        {"'tie_word_embeddings':false", INVALID, "lm_head.weight is missing"},
        {"'attention_bias':true", INVALID, "q_proj.bias is missing"},
        {"'intermediate_size':64", INVALID, "shape [32, 32], but config.json implies [64, 32]"},
    };
    new_model();
    for (const refusal *bad = cases; bad < cases + COUNT_OF(cases); bad++) {
        put_json("config.json", base_config, bad->json);
        check_refused(bad->status, bad->words);
    }
}

#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

TEST(every_entry_of_a_header_is_checked) {
    static const refusal cases[] = {
        {ENTRY("x.qweight", "I32", "0", "0,0"), UNSUPPORTED, "x.qweight is not part of the llama"},
        {ENTRY("vision_tower.x", "F32", "0", "0,0"), UNSUPPORTED, "vision_tower.x is not part"},
        {ENTRY("lm_head.weight", "F8_E4M3", "0", "0,0"), UNSUPPORTED, "type F8_E4M3"},
        {ENTRY("model.norm.weight", "F32", "0", "0,0"), INVALID, "duplicate"},
        {ENTRY("x", "F32", "1", "0,4"), INVALID, "does not start where"},
        {ENTRY("x", "F32", "1", "900000,900004"), INVALID, "x does not start where"},
        {ENTRY("x", "F32", "2", "0,4"), INVALID, "x has a size unlike"},
        {ENTRY("x", "F32", "1", "4,0"), INVALID, "x has impossible data_offsets"},
        {ENTRY("x", "F32", "-1", "0,0"), INVALID, "x has an impossible shape"},
        {ENTRY("x", "F32", "4294967296,4294967296", "0,0"), INVALID, "impossible shape"},
        {ENTRY("x", "F32", "0,1,1,1,1,1,1,1,1", "0,0"), INVALID, "more than 8 dimensions"},
        {"'x':7", INVALID, "x has no dtype"},
    };
    new_model();
    for (const refusal *bad = cases; bad < cases + COUNT_OF(cases); bad++) {
        put_weights("model.safetensors", bad->json, 1);
        check_refused(bad->status, bad->words);
    }
    put_weights("model.safetensors", ENTRY("a.rotary_emb.inv_freq", "F32", "0", "0,0"), 1);
    CHECK_OK(convert("", "out.gguf", NULL));
}

TEST(files_that_are_not_what_they_seem) {
    static const char *const contents[][2] = {
        {"", "is empty"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"<!DOCTYPE html><html>", "web page"},
    };
    static const char *const names[] = {"config.json", "model.safetensors", "tokenizer.json"};
    for (size_t i = 0; i < COUNT_OF(names) * COUNT_OF(contents); i++) {
        const char *const *stand_in = contents[i % COUNT_OF(contents)];
        new_model();
        put_file(names[i / COUNT_OF(contents)], stand_in[0], strlen(stand_in[0]));
        check_refused(INVALID, stand_in[1]);
    }
    new_model();
    CHECK_FAILS(convert("model.safetensors", "out.gguf", NULL), KEEL_ERROR_ARGUMENT, "only");
    static const struct {
        off_t size;
        const char *words;
    } cuts[] = {{90000, "longer than its header says"},
                {5000, "truncated: found 5000 bytes, expected"},
                {100, "truncated: found 100 bytes"},
                {4, "not a safetensors file"}};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        CHECK(truncate(in_model("model.safetensors").text, cuts[i].size) == 0);
        check_refused(INVALID, cuts[i].words);
    }
}

TEST(missing_files_are_named) {
    new_model();
    remove_file("tokenizer.json");
    check_refused(KEEL_ERROR_IO, "neither tokenizer.json nor tokenizer.model");
    remove_file("model.safetensors");
    check_refused(KEEL_ERROR_IO, "neither model.safetensors nor");
    remove_file("config.json");
    check_refused(KEEL_ERROR_IO, "no config.json");
    put_json("adapter_config.json", "", "");
    check_refused(UNSUPPORTED, "LoRA");
}

TEST(bad_shard_lists) {
    static const refusal cases[] = {
        {"", INVALID, "no weight_map"},
        {"'weight_map':{'a':'lost.safetensors'}", KEEL_ERROR_IO, "lost.safetensors is missing"},
        {"'weight_map':{'a':'./one.safetensors'}", INVALID, "plain file name"},
        {"'weight_map':{'a':'one.safetensors','b':'two.safetensors'}", INVALID, "another shard"},
    };
    for (const refusal *bad = cases; bad < cases + COUNT_OF(cases); bad++) {
        new_model();
        shard_weights(bad->json);
        put_weights("two.safetensors", "", 1);
        check_refused(bad->status, bad->words);
    }
}

#define METASPACE "'pre_tokenizer':{'type':'Metaspace','replacement':'\u2581'},"
#define BPE(members) "'model':{'type':'BPE','vocab':{'a':0,'b':1,'ab':2},'merges':[]," members "}"

TEST(bad_tokenizers) {
    static const refusal cases[] = {
        {"'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'Split','behavior':"
         "'Isolated','pattern':{'Regex':'x+'}},{'type':'ByteLevel','add_prefix_space':false}]}",
         UNSUPPORTED, "unknown pre-tokenizer, which splits the text by: x+"},
        {"'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':true}", UNSUPPORTED, "add_prefix"},
        {"'normalizer':{'type':'Lowercase'}", UNSUPPORTED, "Lowercase"},
        {"'post_processor':{'type':'RobertaProcessing'}", UNSUPPORTED, "post_processor"},
        {"'added_tokens':[{'id':-1,'content':'x'}]", INVALID, "valid id"},
        {"'model':{'type':'WordPiece'}", UNSUPPORTED, "WordPiece"},
        {"'model':{}", INVALID, "vocab or merges are missing"},
        {BPE("'end_of_word_suffix':'</w>'"), UNSUPPORTED, "end_of_word_suffix"},
        {BPE("'ignore_merges':true"), UNSUPPORTED, "ignore_merges"},
        {BPE("'vocab':{'a':6}"), INVALID, "vocab_size of 6"},
        {BPE("'vocab':{'a':0,'b':0}"), INVALID, "id of its own"},
        {BPE("'merges':['ab']"), INVALID, "merge 0 is not a pair"},
        {BPE("'merges':[['a ','b']]"), INVALID, "merge 0 holds a space"},
        {METASPACE BPE("'byte_fallback':true,'vocab':{'a\u2581':0}"), UNSUPPORTED, "with split"},
        {METASPACE BPE("'byte_fallback':false"), UNSUPPORTED, "byte_fallback"},
        {METASPACE BPE("'byte_fallback':true,'merges':['b a']"), INVALID, "not in the vocab"},
        {"'pre_tokenizer':{'type':'Whitespace'}," BPE("'byte_fallback':true"), UNSUPPORTED, "Whit"},
        {"'pre_tokenizer':null," BPE("'byte_fallback':true"), UNSUPPORTED, "marks spaces"},
    };
    new_model();
    for (const refusal *bad = cases; bad < cases + COUNT_OF(cases); bad++) {
        put_json("tokenizer.json", base_tokenizer, bad->json);
        check_refused(bad->status, bad->words);
    }
    new_model();
    put_json("tokenizer_config.json", "'add_bos_token':true", "");
    check_refused(INVALID, "add_bos_token");
    put_json("tokenizer_config.json", "'chat_template':7", "");
    check_refused(INVALID, "chat_template");
}

TEST(a_damaged_sentencepiece_model_is_never_read_past_its_end) {
    new_model();
    use_sentencepiece();
    enum { SIZE = sizeof sentencepiece_model - 1 };
    CHECK_OK(convert("", "out.gguf", NULL));
    for (size_t size = 1; size < SIZE; size++) {
        put_file("tokenizer.model", sentencepiece_model, size);
        CHECK(convert("", "out.gguf", NULL) != KEEL_OK && strstr(err.cause, "tokenizer.model"));
    }
    rng generator = {7};
    for (int round = 0; round < 200; round++) {
        char damaged[SIZE];
        memcpy(damaged, sentencepiece_model, SIZE);
        damaged[rng_below(&generator, SIZE)] = (char)rng_next(&generator);
        put_file("tokenizer.model", damaged, SIZE);
        CHECK(convert("", "out.gguf", NULL) == KEEL_OK || strstr(err.cause, "tokenizer.model"));
    }
}

TEST(numbers_that_cannot_be_stored) {
    static const float unusable[] = {NAN, -INFINITY};
    new_model();
    for (size_t i = 0; convert_type_at(i); i++) {
        const char *type = convert_type_at(i);
        put_weights("model.safetensors", "", unusable[i % 2]);
        CHECK_FAILS(convert("", "out.gguf", type), KEEL_ERROR_NUMERIC,
                    "blk.0.ffn_down.weight holds a NaN or an infinity");
        put_weights("model.safetensors", "", 1e30f);
        if (strcmp(type, "F32") == 0 || strcmp(type, "BF16") == 0)
            CHECK_OK(convert("", "wide.gguf", type));
        else
            CHECK_FAILS(convert("", "out.gguf", type), KEEL_ERROR_NUMERIC,
                        "blk.0.ffn_down.weight holds a value too large");
    }
    put_weights("model.safetensors", "", 65520);
    CHECK_FAILS(convert("", "out.gguf", "F16"), KEEL_ERROR_NUMERIC, "too large for F16");
    check_nothing_was_left();
}

TEST(bad_sampling_settings) {
    static const char *const cases[] = {"'top_p':1.5", "'top_k':2.5", "'temperature':'hot'"};
    new_model();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_json("generation_config.json", cases[i], "");
        check_refused(INVALID, "generation_config.json: t");
    }
}

static void check_same_files(const char *first, const char *second) {
    file_map a, b;
    CHECK_OK(file_map_open(in_model(first).text, &a, &err));
    CHECK_OK(file_map_open(in_model(second).text, &b, &err));
    CHECK(a.size == b.size && memcmp(a.data, b.data, a.size) == 0);
    file_map_close(&a);
    file_map_close(&b);
}

/* Version 1 wrote no sampling keys, and cut the context in place of a window. */
TEST(an_older_conversion_is_updated_without_its_weights) {
    for (size_t i = 0; convert_type_at(i); i++) {
        new_model();
        put_json("config.json", base_config, "'max_position_embeddings':8");
        CHECK_OK(convert("", "older.gguf", convert_type_at(i)));
        put_json("config.json", base_config, "'model_type':'mistral','sliding_window':8");
        put_json("generation_config.json", "'top_k':3", "");
        CHECK_OK(convert("", "wanted.gguf", convert_type_at(i)));
        remove_file("model.safetensors");
        remove_file("tokenizer.json");
        test_path folder = in_model(""), output = in_model("updated.gguf");
        convert_options options = {
            .input = folder.text, .output = output.text, .type = convert_type_at(i), .threads = 1};
        CHECK_OK(convert_update(&options, in_model("older.gguf").text, &err));
        check_same_files("updated.gguf", "wanted.gguf");
    }
}

TEST(no_input_is_overwritten) {
    new_model();
    shard_weights("'weight_map':{'a':'one.safetensors'}");
    CHECK_OK(convert("", "first.gguf", "F32"));
    CHECK((ON_WINDOWS ? link : symlink)(in_model("first.gguf").text, in_model("soft").text) == 0);
    CHECK(link(in_model("first.gguf").text, in_model("hard").text) == 0);
    static const char *const pairs[][2] = {
        {"", "config.json"},    {"", "tokenizer.json"}, {"", "one.safetensors"},
        {"soft", "first.gguf"}, {"first.gguf", "hard"}, {"first.gguf", "./first.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        CHECK_FAILS(convert(pairs[i][0], pairs[i][1], NULL), KEEL_ERROR_ARGUMENT, "overwrite");
    CHECK_OK(convert("first.gguf", "second.gguf", NULL));
    CHECK_OK(convert("", "first.gguf", NULL));
}

TEST(a_gguf_that_is_no_known_model_is_refused) {
    static const char *const cases[][3] = {
        {"mamba", "model", "unsupported architecture \"mamba\""},
        {"llama", "adapter", "adapter"},
        {"llama", "model", "no tensors"},
    };
    new_model();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gguf_writer *writer;
        CHECK_OK(gguf_writer_create(in_model("in.gguf").text, &writer, &err));
        gguf_add_string(writer, "general.architecture", slice_of(cases[i][0]));
        gguf_add_string(writer, "general.type", slice_of(cases[i][1]));
        CHECK_OK(gguf_writer_commit(writer, &err));
        CHECK_FAILS(convert("in.gguf", "out.gguf", NULL), i < 2 ? UNSUPPORTED : INVALID,
                    cases[i][2]);
    }
}

static bool go_on_until_half(void *user, const char *job, uint64_t done, uint64_t total) {
    (void)job;
    uint64_t *last = user;
    CHECK(done >= *last && done <= total);
    *last = done;
    return done < total / 2;
}

TEST(cancelling_keeps_the_file_that_was_there) {
    new_model();
    put_file("old.gguf", "old", 3);
    test_path folder = in_model(""), output = in_model("old.gguf");
    uint64_t last = 0;
    convert_options options = {folder.text, output.text, NULL, 2,
                               .progress = {go_on_until_half, &last}};
    CHECK_FAILS(convert_model(&options, &err), KEEL_ERROR_CANCELLED, "cancelled");
    file_facts facts;
    CHECK(last > 0 && file_examine(output.text, &facts) && facts.size == 3);
}

static void fail_each_allocation(const char *input) {
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = convert(input, "out.gguf", NULL);
        if (mem_fail_nth(0)) {
            CHECK_OK(status);
            return;
        }
        CHECK_THAT(status == KEEL_ERROR_MEMORY, "allocation %ld: %s", nth, err.cause);
        check_nothing_was_left();
    }
}

TEST(any_allocation_may_fail) {
    new_model();
    shard_weights("'weight_map':{'a':'one.safetensors'}");
    put_json("config.json", base_config, "'rope_scaling':{'rope_type':'llama3','factor':8}");
    fail_each_allocation("");
    CHECK(rename(in_model("out.gguf").text, in_model("in.gguf").text) == 0);
    fail_each_allocation("in.gguf");
    new_model();
    put_json("tokenizer.json", METASPACE BPE("'byte_fallback':true,'merges':['a b']"), "");
    fail_each_allocation("");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(type_names),
        cmocka_unit_test(files_that_a_download_needs),
        cmocka_unit_test(a_bad_config_is_refused_before_any_other_file_is_read),
        cmocka_unit_test(weights_must_match_the_config),
        cmocka_unit_test(every_entry_of_a_header_is_checked),
        cmocka_unit_test(files_that_are_not_what_they_seem),
        cmocka_unit_test(missing_files_are_named),
        cmocka_unit_test(bad_shard_lists),
        cmocka_unit_test(bad_tokenizers),
        cmocka_unit_test(a_damaged_sentencepiece_model_is_never_read_past_its_end),
        cmocka_unit_test(numbers_that_cannot_be_stored),
        cmocka_unit_test(bad_sampling_settings),
        cmocka_unit_test(an_older_conversion_is_updated_without_its_weights),
        cmocka_unit_test(no_input_is_overwritten),
        cmocka_unit_test(a_gguf_that_is_no_known_model_is_refused),
        cmocka_unit_test(cancelling_keeps_the_file_that_was_there),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
