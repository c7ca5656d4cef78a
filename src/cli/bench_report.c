#include "cli/bench_report.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

#include "base/strbuf.h"
#include "cli/console.h"
#include "gguf/totals.h"
#include "runtime/device_names.h"

test_name name_test(const bench_test *test) {
    char prompt[24] = "", generation[24] = "", depth[24] = "", sequences[24] = "";
    if (test->prompt) snprintf(prompt, sizeof prompt, "pp%u", (unsigned)test->prompt);
    if (test->generation)
        snprintf(generation, sizeof generation, "%stg%u", test->prompt ? "+" : "",
                 (unsigned)test->generation);
    if (test->depth) snprintf(depth, sizeof depth, " @ d%u", (unsigned)test->depth);
    if (test->sequences > 1)
        snprintf(sequences, sizeof sequences, " x%u", (unsigned)test->sequences);
    char drafts[40] = "";
    if (test->acceptance > 0)
        snprintf(drafts, sizeof drafts, ", acceptance fixed at %.0f%%", test->acceptance * 100);
    test_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s%s%s", prompt, generation, depth, sequences,
             drafts);
    return name;
}

typedef struct {
    double mean, deviation;
} spread;

static spread spread_of(const json_t *samples) {
    size_t count = json_array_size(samples);
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++) mean += json_number_value(json_array_get(samples, i));
    mean /= (double)MAX(count, 1);
    for (size_t i = 0; i < count; i++)
        squares += pow(json_number_value(json_array_get(samples, i)) - mean, 2);
    return (spread){mean, count > 1 ? sqrt(squares / (double)(count - 1)) : 0};
}

static json_t *cache_type_json(int64_t type) {
    char name[16];
    snprintf(name, sizeof name, "%s", type_name((uint32_t)type));
    for (char *at = name; *at; at++) *at = (char)tolower(*at);
    return json_string(name);
}

static json_t *describe_setup(const bench_result *result) {
    const loaded_model *loaded = result->loaded;
    const model_flags *settings = result->settings;
    tensor_totals totals = total_tensors(loaded->file);
    return json_pack(
        "{ss ss so so so sI sI sI sI si so so sb}", "build_commit", keel_version(), "backends",
        name_devices(&loaded->devices, loaded->engine).text, "cpu_info",
        json_text(slice_of(loaded->devices.cpu->info.description)), "model_filename",
        json_text(slice_of(gguf_path(loaded->file))), "model_type",
        json_sprintf("%s %s", model_describe(loaded->model)->architecture, totals.main_type),
        "model_size", (json_int_t)totals.bytes, "model_n_params", (json_int_t)totals.weights,
        "n_batch", (json_int_t)settings->batch, "n_ubatch", (json_int_t)settings->micro_batch,
        "n_threads", loaded->devices.cpu->threads, "type_k", cache_type_json(settings->key_type),
        "type_v", cache_type_json(settings->value_type), "flash_attn", true);
}

/* What the engine did, which need not be what the flags asked for. */
static json_t *describe_offload(const loaded_model *loaded) {
    const offload *share = engine_offload(loaded->engine);
    strbuf gpus = {0}, split = {0};
    for (size_t g = 0; g < loaded->devices.gpu_count; g++) {
        strbuf_printf(&split, "%s%zu", g ? "/" : "", share->layers[g]);
        strbuf_printf(&gpus, "%s%s", g ? "; " : "", loaded->devices.gpus[g]->info.description);
    }
    json_t *made = json_pack("{so sI sI ss}", "gpu_info", json_text(strbuf_slice(&gpus)),
                             "n_gpu_layers", (json_int_t)offload_layers(share), "n_cpu_moe",
                             (json_int_t)share->cpu_experts, "tensor_split", strbuf_string(&split));
    strbuf_free(&gpus);
    strbuf_free(&split);
    return made;
}

static json_t *describe_timing(const bench_result *result, size_t repetitions) {
    const bench_test *test = &result->test;
    double tokens = (double)((test->prompt + test->generation) * test->sequences);
    json_t *times = json_array(), *speeds = json_array();
    int failed = 0;
    for (size_t i = 0; i < repetitions; i++) {
        failed |= json_array_append_new(times, json_integer(llround(result->seconds[i] * 1e9)));
        failed |= json_array_append_new(speeds, json_real(tokens / result->seconds[i]));
    }
    spread duration = spread_of(times), speed = spread_of(speeds);
    char now[32];
    strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", gmtime(&(time_t){time(NULL)}));
    json_t *timing =
        json_pack("{sI sI sI sI ss sI sI sf sf so so sf}", "n_prompt", (json_int_t)test->prompt,
                  "n_gen", (json_int_t)test->generation, "n_depth", (json_int_t)test->depth,
                  "n_parallel", (json_int_t)test->sequences, "test_time", now, "avg_ns",
                  (json_int_t)duration.mean, "stddev_ns", (json_int_t)duration.deviation, "avg_ts",
                  speed.mean, "stddev_ts", speed.deviation, "samples_ns", times, "samples_ts",
                  speeds, "depth_ts", result->depth_speed);
    if (test->acceptance > 0)
        failed |= json_object_set_new(timing, "fixed_acceptance", json_real(test->acceptance));
    if (!failed) return timing;
    json_decref(timing);
    return NULL;
}

static void print_value(const json_t *value, int width) {
    if (json_is_string(value))
        out_printf("%*s", width, json_string_value(value));
    else if (json_is_real(value))
        out_printf("%*f", width, json_real_value(value));
    else
        out_printf("%*lld", width, json_is_true(value) ? 1 : (long long)json_integer_value(value));
}

typedef enum { LINE_NAMES, LINE_RULE, LINE_VALUES } table_line;

static void print_cell(table_line line, const char *name, int width, const char *value) {
    if (line == LINE_RULE)
        out_printf("| %.*s%c ", abs(width) - 1, "------------------------", width > 0 ? ':' : '-');
    else
        out_printf("| %*s ", width, line == LINE_NAMES ? name : value);
}

/* A setting has a column only where it takes several values. */
static void print_setting(table_line line, const json_t *row, const char *key,
                          const number_list *values) {
    if (values->count == 1) return;
    int width = (int)MAX(strlen(key), 8);
    if (line != LINE_VALUES) {
        print_cell(line, key, width, NULL);
        return;
    }
    out_printf("| ");
    print_value(json_object_get(row, key), width);
    out_printf(" ");
}

static void print_markdown(table_line line, const bench_flags *flags, const bench_result *result,
                           const json_t *row) {
    tensor_totals totals = total_tensors(result->loaded->file);
    char threads[16], layers[24], speed[64];
    snprintf(threads, sizeof threads, "%d", result->loaded->devices.cpu->threads);
    snprintf(speed, sizeof speed, "%10.2f ± %-7.2f",
             json_real_value(json_object_get(row, "avg_ts")),
             json_real_value(json_object_get(row, "stddev_ts")));
    print_cell(line, "model", -16, json_string_value(json_object_get(row, "model_type")));
    print_cell(line, "size", 10, format_size(totals.bytes).text);
    print_cell(line, "params", 8, format_count(totals.weights).text);
    print_cell(line, "backend", -7,
               name_devices(&result->loaded->devices, result->loaded->engine).text);
    snprintf(layers, sizeof layers, "%zu", offload_layers(engine_offload(result->loaded->engine)));
    if (result->loaded->devices.gpu_count) print_cell(line, "ngl", 3, layers);
    print_setting(line, row, "n_cpu_moe", &flags->cpu_expert_layers);
    print_cell(line, "threads", 7, threads);
    print_setting(line, row, "n_batch", &flags->batches);
    print_setting(line, row, "n_ubatch", &flags->micro_batches);
    print_setting(line, row, "type_k", &flags->key_types);
    print_setting(line, row, "type_v", &flags->value_types);
    print_cell(line, "test", 16, name_test(&result->test).text);
    print_cell(line, "t/s", 20, speed);
    out_printf("|\n");
}

static void print_csv(json_t *row, bool names) {
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach(row, key, value) {
        if (json_is_array(value)) continue;
        out_printf("%s%s", separator, names ? key : "\"");
        separator = ",";
        if (names) continue;
        if (!json_is_string(value)) print_value(value, 0);
        for (const char *at = json_string_value(value); at && *at;) {
            size_t size = strcspn(at, "\"");
            out_printf("%.*s%s", (int)size, at, at[size] ? "\"\"" : "");
            at += size + (at[size] != 0);
        }
        out_printf("\"");
    }
    out_printf("\n");
}

keel_status report_add(bench_report *report, const bench_result *result, keel_error *err) {
    const bench_flags *flags = report->flags;
    bool first = !report->rows;
    if (first) report->rows = json_array();
    json_t *row = describe_setup(result);
    int failed = json_object_update_new(row, describe_offload(result->loaded));
    failed |= json_object_update_new(row, describe_timing(result, (size_t)flags->repetitions));
    if (json_array_append_new(report->rows, row) || failed) return FAIL_MEMORY(err, "the results");
    if (flags->format == REPORT_JSON_LINES) return out_json(row, true, err);
    if (flags->format == REPORT_MARKDOWN)
        for (table_line line = first ? LINE_NAMES : LINE_VALUES; line <= LINE_VALUES; line++)
            print_markdown(line, flags, result, row);
    if (flags->format == REPORT_CSV) {
        if (first) print_csv(row, true);
        print_csv(row, false);
    }
    return out_flush(err);
}

keel_status report_finish(const bench_report *report, keel_error *err) {
    return report->flags->format == REPORT_JSON ? out_json(report->rows, false, err) : KEEL_OK;
}

void report_free(bench_report *report) {
    json_decref(report->rows);
}
