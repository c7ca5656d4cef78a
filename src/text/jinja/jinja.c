/* The way in and out: JSON becomes values, and the output becomes UTF-8. */
#include "text/jinja/jinja.h"

#include "base/alloc.h"
#include "text/jinja/syntax.h"
#include "text/jinja/text.h"

struct jinja_template {
    const jnode *root;
    jblock *blocks;
};

typedef struct {
    slice source;
    jinja_template *result;
} compile_job;

static void compile(jrun *run, void *argument) {
    compile_job *job = argument;
    const jnode *root = jparse(run, job->source);
    job->result = JNEW(run, jinja_template);
    *job->result = (jinja_template){root, run->blocks};
}

keel_status jinja_compile(slice source, jinja_template **compiled, keel_error *err) {
    jrun run = {.err = err};
    compile_job job = {.source = source};
    keel_status status = jrun_protect(&run, compile, &job);
    if (status != KEEL_OK) jblocks_free(run.blocks);
    *compiled = job.result;
    return status;
}

void jinja_free(jinja_template *compiled) {
    if (compiled) jblocks_free(compiled->blocks);
}

typedef struct {
    const jinja_template *compiled;
    const json_t *variables, *trusted;
    jinja_output *output;
} render_job;

static jvalue import(jrun *run, const json_t *json, const json_t *trusted);

static jvalue import_string(jrun *run, const json_t *json, const json_t *trusted) {
    bool typed = true;
    for (size_t i = 0; i < json_array_size(trusted); i++)
        typed &= json_array_get(trusted, i) != json;
    return jtext_decode(run, (slice){json_string_value(json), json_string_length(json)}, typed);
}

static jvalue import_array(jrun *run, const json_t *json, const json_t *trusted) {
    size_t count = json_array_size(json);
    jvalue *items = jrun_alloc(run, count, sizeof *items);
    for (size_t i = 0; i < count; i++) items[i] = import(run, json_array_get(json, i), trusted);
    return (jvalue){.kind = J_LIST, .items = items, .size = (uint32_t)count};
}

static jvalue import_object(jrun *run, const json_t *json, const json_t *trusted) {
    jvalue dict = jdict_new(run);
    json_t *object = (json_t *)json; /* jansson's iterators only read, but are not const */
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        jvalue key = jtext_decode(run, slice_of(json_object_iter_key(at)), true);
        jdict_put(run, dict.dict, key, import(run, json_object_iter_value(at), trusted));
    }
    return dict;
}

static jvalue import_scalar(const json_t *json) {
    jvalue v = json_is_integer(json)   ? jint(json_integer_value(json))
               : json_is_real(json)    ? jfloat(json_real_value(json))
               : json_is_boolean(json) ? jbool(json_is_true(json))
                                       : JNONE;
    v.typed = true;
    return v;
}

static jvalue import(jrun *run, const json_t *json, const json_t *trusted) {
    jrun_enter(run);
    jvalue v = json_is_string(json)   ? import_string(run, json, trusted)
               : json_is_array(json)  ? import_array(run, json, trusted)
               : json_is_object(json) ? import_object(run, json, trusted)
                                      : import_scalar(json);
    jrun_leave(run);
    return v;
}

static void note_typed(jrun *run, jinja_output *output, byte_range bytes) {
    if (output->typed_count && output->typed[output->typed_count - 1].end == bytes.start) {
        output->typed[output->typed_count - 1].end = bytes.end;
        return;
    }
    if (!RESERVE(output->typed, output->typed_capacity, output->typed_count + 1))
        jrun_out_of_memory(run);
    output->typed[output->typed_count++] = bytes;
}

static void render(jrun *run, void *argument) {
    render_job *job = argument;
    jevaluate(run, job->compiled->root, import_object(run, job->variables, job->trusted).dict);
    strbuf *text = &job->output->text;
    for (size_t i = 0; i < run->pending_size; i++) {
        char bytes[4];
        size_t start = text->size;
        strbuf_append(text, bytes, jchar_encode(run->pending[i], bytes));
        if (text->failed) jrun_out_of_memory(run);
        if (run->pending[i] & JCHAR_TYPED)
            note_typed(run, job->output, (byte_range){start, text->size});
    }
}

keel_status jinja_render(const jinja_template *compiled, const json_t *variables,
                         const json_t *trusted, jinja_output *output, keel_error *err) {
    jrun run = {.err = err};
    keel_status status =
        jrun_protect(&run, render, &(render_job){compiled, variables, trusted, output});
    jblocks_free(run.blocks);
    if (status != KEEL_OK) jinja_output_free(output);
    return status;
}

void jinja_output_free(jinja_output *output) {
    strbuf_free(&output->text);
    mem_free(output->typed);
    *output = (jinja_output){0};
}
