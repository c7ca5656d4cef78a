#include "server/unsupported.h"

#include "base/json_parse.h"
#include "base/log.h"
#include "base/strings.h"

#define SAMPLERS                                                                             \
    "shape the sampling with temperature, top_k, top_p, min_p, typical_p, DRY, XTC and the " \
    "penalties"
#define LEAVE_OUT "leave it out"

/* Names have a space on each side. Null, false and empty values are always neutral. */
static const struct {
    const char *names;
    const char *neutral; /* a JSON array of more values that ask for nothing */
    const char *remedy;
} unsupported[] = {
    {" typical tfs_z tfs length_penalty ", "[1]", SAMPLERS},
    {" mirostat mirostat_mode top_a smoothing_factor "
     "no_repeat_ngram_size ",
     "[0]", SAMPLERS},
    {" adaptive_target ", "[-1, 0]", SAMPLERS},
    {" min_keep best_of num_beams ", "[0, 1]", SAMPLERS},
    {" post_sampling_probs ", "[]", "leave it out, for the probabilities before sampling"},
    {" min_tokens max_tool_calls background moderation ", "[0]", LEAVE_OUT},
    {" conversation ", "[]", "give previous_response_id, or the whole input"},
    {" context ", "[]", "give the earlier turns as messages, or use /api/generate"},
    {" mcp_servers container ", "[]", "have the client run the tools"},
    {" grammar_lazy grammar_triggers preserved_tokens ", "[]",
     "give a grammar for the whole answer"},
    {" guided_json guided_regex guided_choice guided_grammar structured_outputs ", "[]",
     "give response_format or grammar"},
    {" functions function_call ", "[\"none\"]", "give tools and tool_choice"},
    {" suffix ", "[]", "use /v1/completions or /infill"},
    {" messages tools chat_template_kwargs ", "[]", "use /v1/chat/completions"},
    {" tool_choice ", "[\"none\", \"auto\"]", "use /v1/chat/completions"},
    {" lora ", "[]", "use a model that has it merged in"},
    {" image_data images audio modalities ", "[[\"text\"]]",
     "leave it out: keel writes only text, and takes pictures in a chat's messages"},
    {" verbosity ", "[\"medium\"]", LEAVE_OUT},
    {" echo prompt_logprobs system_prompt chat_template stop_token_ids bad_words documents "
     "truncate_prompt_tokens include_stop_str_in_output web_search_options response_fields "
     "continue_final_message top_logprobs ",
     "[0]", LEAVE_OUT},
};

/* These cannot change a result, or matter only beside a field above. */
static const char harmless[] =
    " model user metadata store service_tier safety_identifier prompt_cache_key prediction "
    "prompt_cache_retention id_slot n_keep n_discard n_cache_reuse t_max_prompt_ms verbose "
    "backend_sampling mirostat_tau mirostat_eta dry_base dry_allowed_length dry_penalty_last_n "
    "dry_sequence_breakers xtc_threshold dynatemp_exponent adaptive_decay speculative.n_max "
    "speculative.n_min speculative.p_min parallel_tool_calls ";

static bool is_among(const char *names, const char *name) {
    size_t size = strlen(name);
    for (const char *at = names; size && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[size] == ' ') return true;
    return false;
}

static bool is_empty(const json_t *value) {
    return !json_is_number(value) && !json_is_true(value) && !json_array_size(value) &&
           !json_object_size(value) && !json_string_length(value);
}

static keel_status check_neutral(const char *name, const json_t *value, size_t row,
                                 keel_error *err) {
    if (is_empty(value)) return KEEL_OK;
    json_t *values = json_parse(slice_of(unsupported[row].neutral), 0, &(json_error_t){0});
    if (!values) return FAIL_MEMORY(err, "the request");
    bool found = false;
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *each = json_array_get(values, i);
        found |= json_is_number(each) && json_is_number(value)
                     ? json_number_value(each) == json_number_value(value)
                     : json_equal(each, value);
    }
    json_decref(values);
    if (found) return KEEL_OK;
    return FAIL(
        err, KEEL_ERROR_UNSUPPORTED, unsupported[row].remedy,
        "keel does not have the field '%s' on this route, and would give another result without it",
        name);
}

void fields_pass_over(fields *f, const char *names) {
    for (slice rest = slice_of(names), name; take_part(&rest, ' ', &name);)
        json_object_deln(f->unread, name.data, name.size);
}

/* One past the last row if it has none. */
static size_t row_of(const char *name) {
    size_t row = 0;
    while (row < COUNT_OF(unsupported) && !is_among(unsupported[row].names, name)) row++;
    return row;
}

keel_status fields_finish(fields *f, keel_error *err) {
    TRY(fields_check(f, err));
    const char *name;
    json_t *value;
    json_object_foreach(f->unread, name, value) {
        size_t row = row_of(name);
        if (row < COUNT_OF(unsupported)) TRY(check_neutral(name, value, row, err));
    }
    return KEEL_OK;
}

void warn_of_unknown_field(const fields *f) {
    const char *name, *unknown = NULL;
    json_t *value;
    json_object_foreach(f->unread, name, value) {
        if (row_of(name) == COUNT_OF(unsupported) && !is_among(harmless, name) &&
            !json_is_null(value))
            unknown = name;
    }
    if (unknown) log_line(LOG_WARNING, "a request's unknown field '%.100s' is ignored", unknown);
}
