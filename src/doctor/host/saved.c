/* A host's facts as JSON. One table drives both directions. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_parse.h"
#include "doctor/host/anonymous.h"
#include "doctor/host/host.h"
#include "text/json_values.h"

#define FORMAT "keel doctor host"
#define REMEDY_SAVE "give a folder that stands for /, or a file from `keel doctor --save`"

enum { VERSION = 1 };

typedef enum {
    TEXT,
    PERSONAL, /* text that may hold a name */
    SERIAL,   /* text that identifies one card */
    SERIAL_NUMBER,
    FLAG,
    NUMBER,
    CHOICE,
    CHIP,
    RECORD,
    LIST,
} field_kind;

typedef struct field {
    const char *key; /* NULL ends a table */
    field_kind kind;
    size_t offset, size;
    const char *const *choices;
    const struct field *fields;     /* of a record, or of a list's items */
    size_t item_size, count_offset; /* for a list */
} field;

#define AT(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define SAME(kind, type, member) #member, kind, AT(type, member)
#define ITEMS(member, count, table)                                                  \
    LIST, AT(host_facts, member), .fields = (table),                                 \
                                  .item_size = sizeof(((host_facts *)0)->member[0]), \
                                  .count_offset = offsetof(host_facts, count)

static const char *const states[] = {"opens", "absent", "denied", "withheld", "broken", NULL};
static const char *const libcuda_kinds[] = {"none", "driver", "stub", "compat",
                                            "wsl",  "zluda",  NULL};

static const field node_fields[] = {{SAME(TEXT, device_node, path)},
                                    {SAME(CHOICE, device_node, state), .choices = states},
                                    {SAME(NUMBER, device_node, group)},
                                    {0}};

static const field adapter_fields[] = {{SAME(TEXT, display_adapter, name)},
                                       {SAME(NUMBER, display_adapter, vendor)},
                                       {SAME(TEXT, display_adapter, driver)},
                                       {SAME(NUMBER, display_adapter, problem)},
                                       {0}};

static const field amd_fields[] = {{SAME(CHIP, amd_gpu, chip)},
                                   {SAME(NUMBER, amd_gpu, node)},
                                   {SAME(NUMBER, amd_gpu, render_minor)},
                                   {SAME(CHOICE, amd_gpu, render), .choices = states},
                                   {SAME(NUMBER, amd_gpu, device_id)},
                                   {SAME(TEXT, amd_gpu, pci_address)},
                                   {SAME(SERIAL_NUMBER, amd_gpu, unique_id)},
                                   {SAME(NUMBER, amd_gpu, compute_units)},
                                   {"sramecc", FLAG, AT(amd_gpu, has_sramecc)},
                                   {0}};

static const field nvidia_fields[] = {{SAME(TEXT, nvidia_gpu, model)},
                                      {SAME(NUMBER, nvidia_gpu, capability)},
                                      {SAME(TEXT, nvidia_gpu, pci_address)},
                                      {SAME(SERIAL, nvidia_gpu, uuid)},
                                      {"withheld", FLAG, AT(nvidia_gpu, is_withheld)},
                                      {0}};

static const field libcuda_fields[] = {{SAME(CHOICE, cuda_library, kind), .choices = libcuda_kinds},
                                       {SAME(PERSONAL, cuda_library, path)},
                                       {SAME(TEXT, cuda_library, source)},
                                       {SAME(TEXT, cuda_library, version)},
                                       {SAME(NUMBER, cuda_library, zluda_release)},
                                       {SAME(TEXT, cuda_library, zluda_forms)},
                                       {0}};

static const field probed_fields[] = {{SAME(TEXT, probed_device, name)},
                                      {SAME(TEXT, probed_device, backend)},
                                      {SAME(TEXT, probed_device, kind)},
                                      {SAME(PERSONAL, probed_device, description)},
                                      {SAME(PERSONAL, probed_device, library)},
                                      {SAME(PERSONAL, probed_device, manifest)},
                                      {"failed", FLAG, AT(probed_device, has_failed)},
                                      {SAME(TEXT, probed_device, failure)},
                                      {SAME(PERSONAL, probed_device, reason)},
                                      {SAME(PERSONAL, probed_device, remedy)},
                                      {0}};

static const field host_fields[] = {{"complete", FLAG, AT(host_facts, is_complete)},
                                    {SAME(FLAG, host_facts, sees_devices)},
                                    {"windows", FLAG, AT(host_facts, is_windows)},
                                    {"wsl", FLAG, AT(host_facts, is_wsl)},
                                    {"wsl_libcuda", FLAG, AT(host_facts, has_wsl_libcuda)},
                                    {SAME(TEXT, host_facts, container)},
                                    {SAME(TEXT, host_facts, cpu)},
                                    {SAME(TEXT, host_facts, cpu_features)},
                                    {SAME(TEXT, host_facts, pci_vendors)},
                                    {"device_nodes", ITEMS(nodes, node_count, node_fields)},
                                    {"adapters", ITEMS(adapters, adapter_count, adapter_fields)},
                                    {"amd_gpus", ITEMS(amd.gpus, amd.count, amd_fields)},
                                    {SAME(TEXT, host_facts, nvidia_driver)},
                                    {SAME(NUMBER, host_facts, cuda_version)},
                                    {"nvidia_gpus", ITEMS(nvidia, nvidia_count, nvidia_fields)},
                                    {SAME(RECORD, host_facts, libcuda), .fields = libcuda_fields},
                                    {SAME(TEXT, host_facts, gpu_libraries)},
                                    {SAME(TEXT, host_facts, vulkan_manifests)},
                                    {"probed", ITEMS(probed, probed_count, probed_fields)},
                                    {0}};

typedef struct {
    const char *hidden;
    bool keeps_serials;
} privacy;

static json_t *personal_json(slice text, const privacy *p) {
    if (!p->hidden) return json_text(text);
    strbuf anonymous = {0};
    append_anonymous(&anonymous, text, p->hidden);
    json_t *value = anonymous.failed ? NULL : json_text(strbuf_slice(&anonymous));
    strbuf_free(&anonymous);
    return value;
}

static json_t *record_json(const field *fields, const char *record, const privacy *p);

static json_t *field_json(const field *f, const char *record, const privacy *p) {
    const void *at = record + f->offset;
    char serial[24] = "";
    switch (f->kind) {
    case TEXT:
        return json_text(slice_of(at));
    case PERSONAL:
        return personal_json(slice_of(at), p);
    case SERIAL:
        return json_text(slice_of(p->keeps_serials ? at : ""));
    case SERIAL_NUMBER:
        if (p->keeps_serials) snprintf(serial, sizeof serial, "%016" PRIx64, *(const uint64_t *)at);
        return json_string(serial);
    case FLAG:
        return json_boolean(*(const bool *)at);
    case NUMBER:
        return json_integer(*(const int *)at);
    case CHOICE:
        return json_string(f->choices[*(const int *)at]);
    case CHIP:
        return json_string(
            ((const gfx_version *)at)->major ? gfx_name(*(const gfx_version *)at).text : "");
    case RECORD:
        return record_json(f->fields, at, p);
    case LIST:
        break;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < *(const size_t *)(record + f->count_offset); i++)
        list = with_item(list, record_json(f->fields, (const char *)at + i * f->item_size, p));
    return list;
}

static json_t *record_json(const field *fields, const char *record, const privacy *p) {
    json_t *object = json_object();
    for (const field *f = fields; f->key; f++)
        object = with_field(object, f->key, field_json(f, record, p));
    return object;
}

json_t *host_to_json(const host_facts *host, const char *hidden) {
    /* A card's serial number is needed only to follow a variable that names it. */
    privacy p = {hidden, !hidden};
    json_t *variables = json_object();
    FOR_EACH_NAME (entry, &host->variables) {
        char name[64];
        COPY(name, slice_until(slice_of(entry), "="));
        slice value = slice_from(slice_of(entry), strlen(name) + 1);
        bool names_cards = strstr(name, "_VISIBLE_") && strcasestr(value.data, "GPU-");
        p.keeps_serials |= names_cards;
        variables =
            with_field(variables, name, names_cards ? json_text(value) : personal_json(value, &p));
    }
    return with_field(record_json(host_fields, (const char *)host, &p), "variables", variables);
}

keel_status host_save(const host_facts *host, const char *path, bool force, keel_error *err) {
    char names[1024] = "";
    own_names(names, sizeof names);
    json_t *all = with_fields(json_pack("{ss si}", "format", FORMAT, "version", VERSION),
                              host_to_json(host, names));
    strbuf text = {0};
    json_append(&text, all, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    json_decref(all);
    const slice parts[] = {strbuf_slice(&text), slice_of("\n")};
    keel_status status = text.failed ? FAIL_MEMORY(err, path)
                                     : output_file_write(path, force, parts, COUNT_OF(parts), err);
    strbuf_free(&text);
    return status;
}

static const char *read_record(const field *fields, const json_t *object, char *record);

static bool read_text(const field *f, const char *text, void *at) {
    if (f->kind == CHIP) return !text[0] || gfx_parse_name(slice_of(text), at);
    if (f->kind == SERIAL_NUMBER)
        *(uint64_t *)at = strtoull(text, NULL, 16);
    else if (f->kind != CHOICE)
        copy_slice(at, f->size, slice_of(text));
    for (int i = 0; f->kind == CHOICE && f->choices[i]; i++) {
        *(int *)at = i;
        if (strcmp(f->choices[i], text) == 0) return true;
    }
    return f->kind != CHOICE;
}

static const char *read_list(const field *f, const json_t *list, char *record) {
    size_t *count = (size_t *)(record + f->count_offset);
    if (!json_is_array(list) || json_array_size(list) > f->size / f->item_size) return f->key;
    for (*count = 0; *count < json_array_size(list); ++*count) {
        const json_t *item = json_array_get(list, *count);
        const char *wrong =
            json_is_object(item)
                ? read_record(f->fields, item, record + f->offset + *count * f->item_size)
                : f->key;
        if (wrong) return wrong;
    }
    return NULL;
}

/* Each returns the key of a value that is wrong, or NULL. */
static const char *read_field(const field *f, const json_t *value, char *record) {
    void *at = record + f->offset;
    switch (f->kind) {
    case LIST:
        return read_list(f, value, record);
    case RECORD:
        return json_is_object(value) ? read_record(f->fields, value, at) : f->key;
    case FLAG:
        *(bool *)at = json_is_true(value);
        return json_is_boolean(value) ? NULL : f->key;
    case NUMBER:
        *(int *)at = (int)json_integer_value(value);
        return json_is_integer(value) && *(int *)at == json_integer_value(value) ? NULL : f->key;
    default:
        return json_is_string(value) && read_text(f, json_string_value(value), at) ? NULL : f->key;
    }
}

static const char *read_record(const field *fields, const json_t *object, char *record) {
    for (const field *f = fields; f->key; f++) {
        const json_t *value = json_object_get(object, f->key);
        const char *wrong = value ? read_field(f, value, record) : NULL;
        if (wrong) return wrong;
    }
    return NULL;
}

static keel_status read_host(json_t *all, host_facts *host, keel_error *err) {
    const char *format = json_string_value(json_object_get(all, "format")), *name;
    if (!format || strcmp(format, FORMAT) != 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SAVE, "it is not a saved host");
    json_int_t version = json_integer_value(json_object_get(all, "version"));
    if (version != VERSION)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "update keel",
                    "it has version %lld, and this keel reads version %d", (long long)version,
                    VERSION);
    const char *wrong = read_record(host_fields, all, (char *)host);
    json_t *variables = json_object_get(all, "variables"), *value;
    json_object_foreach(variables, name, value) {
        if (json_is_string(value))
            host_set_variable(host, slice_of(name), slice_of(json_string_value(value)));
        else
            wrong = "variables";
    }
    if (wrong)
        return FAIL(err, KEEL_ERROR_FORMAT, "save it again with `keel doctor --save`",
                    "its \"%s\" has a value that it cannot have", wrong);
    return host->variables.failed ? FAIL_MEMORY(err, "a saved host") : KEEL_OK;
}

keel_status host_parse(slice text, host_facts *host, keel_error *err) {
    host->source = HOST_SAVED;
    host->root = "";
    json_error_t problem;
    json_t *all = json_parse(text, 0, &problem);
    if (!all) TRY(json_check_room(&problem, "a saved host", err));
    if (!all)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SAVE, "it is not JSON: line %d: %s",
                    problem.line, problem.text);
    keel_status status = read_host(all, host, err);
    json_decref(all);
    return status;
}
