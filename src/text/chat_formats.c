#include "text/chat_formats.h"

#include "text/chat_templates.h"

/* Each macro builds Jinja source. A turn is an expression of `text`, and one of "''" is left out,
 * for text/chat.c to merge or refuse. */
#define EACH(filter, body) \
    "{% for m in messages %}{% set text = m.content" filter " %}" body "{% endfor %}"
#define PROMPT(text) "{% if add_generation_prompt %}{{ '" text "' }}{% endif %}"
#define WRAP(before, after) "'" before "' ~ text ~ '" after "'"
#define BY_ROLE(system, user, assistant)                                             \
    "{% if m.role == 'system' %}{{ " system " }}{% elif m.role == 'user' %}{{ " user \
    " }}{% elif m.role == 'assistant' %}{{ " assistant " }}{% endif %}"
#define TURNS(filter, system, user, assistant, prompt) \
    EACH(filter, BY_ROLE(system, user, assistant)) PROMPT(prompt)
#define AS_GIVEN ""
#define TRIMMED " | trim"

/* A header that spells the role, whatever it is. */
#define HEADED(filter, before, between, after)                             \
    EACH(filter, "{{ '" before "' ~ m.role ~ " WRAP(between, after) " }}") \
    PROMPT(before "assistant" between)

/* One [INST] holds the system's text and the user's. */
#define INST(filter, first, later, system, user, assistant)                                  \
    EACH(filter, "{% if loop.first %}{{ '" first "' }}"                                      \
                 "{% elif messages[loop.index0 - 1].role == 'assistant' %}{{ '" later "' }}" \
                 "{% endif %}" BY_ROLE(system, user, assistant))
#define LLAMA2(filter, later, system) \
    INST(filter, "[INST] ", later, system, WRAP("", " [/INST]"), WRAP("", "</s>"))
#define LLAMA2_SYSTEM WRAP("<<SYS>>\n", "\n<</SYS>>\n\n")
#define MISTRAL(open, close, assistant) \
    INST(AS_GIVEN, open, open, WRAP("", "\n\n"), WRAP("", close), assistant)
#define MISTRAL7(space)                                                \
    TURNS(AS_GIVEN, WRAP("[SYSTEM_PROMPT]" space, "[/SYSTEM_PROMPT]"), \
          WRAP("[INST]" space, "[/INST]"), WRAP(space, "</s>"), "")
#define VICUNA(system) \
    TURNS(AS_GIVEN, system, WRAP("USER: ", "\n"), WRAP("ASSISTANT: ", "</s>\n"), "ASSISTANT:")
#define COHERE(role) "<|START_OF_TURN_TOKEN|><|" role "_TOKEN|>"
#define COHERE_TURN(role) WRAP(COHERE(role), "<|END_OF_TURN_TOKEN|>")
#define DEEPSEEK_END "<｜end▁of▁sentence｜>"

static const struct {
    const char *name, *source;
} formats[] = {
    {"chatml", HEADED(AS_GIVEN, "<|im_start|>", "\n", "<|im_end|>\n")},
    {"command-r", TURNS(TRIMMED, COHERE_TURN("SYSTEM"), COHERE_TURN("USER"), COHERE_TURN("CHATBOT"),
                        COHERE("CHATBOT"))},
    {"deepseek", TURNS(AS_GIVEN, "text", WRAP("### Instruction:\n", "\n"),
                       WRAP("### Response:\n", "\n<|EOT|>\n"), "### Response:\n")},
    {"deepseek2", TURNS(AS_GIVEN, WRAP("", "\n\n"), WRAP("User: ", "\n\n"),
                        WRAP("Assistant: ", DEEPSEEK_END), "Assistant:")},
    {"deepseek3", TURNS(AS_GIVEN, WRAP("", "\n\n"), WRAP("<｜User｜>", ""),
                        WRAP("<｜Assistant｜>", DEEPSEEK_END), "<｜Assistant｜>")},
    {"exaone3", TURNS(TRIMMED, WRAP("[|system|]", "[|endofturn|]\n"), WRAP("[|user|]", "\n"),
                      WRAP("[|assistant|]", "[|endofturn|]\n"), "[|assistant|]")},
    {"falcon3", HEADED(AS_GIVEN, "<|", "|>\n", "\n")},
    {"gemma", TURNS(TRIMMED, "''", WRAP("<start_of_turn>user\n", "<end_of_turn>\n"),
                    WRAP("<start_of_turn>model\n", "<end_of_turn>\n"), "<start_of_turn>model\n")},
    {"gemma4", gemma4_template},
    {"glm4", glm4_template},
    {"gpt-oss", gpt_oss_template},
    {"granite", HEADED(AS_GIVEN, "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n")},
    {"lfm2", lfm2_template},
    {"llama2", LLAMA2(AS_GIVEN, "[INST] ", WRAP("", "\n"))},
    {"llama2-sys", LLAMA2(AS_GIVEN, "[INST] ", LLAMA2_SYSTEM)},
    {"llama2-sys-bos", LLAMA2(AS_GIVEN, "<s>[INST] ", LLAMA2_SYSTEM)},
    {"llama2-sys-strip", LLAMA2(TRIMMED, "[INST] ", LLAMA2_SYSTEM)},
    {"llama3", HEADED(TRIMMED, "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>")},
    {"llama4", HEADED(TRIMMED, "<|header_start|>", "<|header_end|>\n\n", "<|eot|>")},
    {"mistral-v1", MISTRAL(" [INST] ", " [/INST]", WRAP(" ", "</s>"))},
    {"mistral-v3", MISTRAL("[INST] ", "[/INST]", "' ' ~ (text | trim) ~ '</s>'")},
    {"mistral-v3-tekken", MISTRAL("[INST]", "[/INST]", WRAP("", "</s>"))},
    {"mistral-v7", MISTRAL7(" ")},
    {"mistral-v7-tekken", MISTRAL7("")},
    {"mistral3", mistral3_template},
    {"openchat",
     TURNS(AS_GIVEN, WRAP("", "<|end_of_turn|>"), WRAP("GPT4 Correct User: ", "<|end_of_turn|>"),
           WRAP("GPT4 Correct Assistant: ", "<|end_of_turn|>"), "GPT4 Correct Assistant:")},
    {"phi3", HEADED(AS_GIVEN, "<|", "|>\n", "<|end|>\n")},
    {"phi4", HEADED(AS_GIVEN, "<|im_start|>", "<|im_sep|>", "<|im_end|>")},
    {"qwen3.5", qwen35_template},
    {"vicuna", VICUNA(WRAP("", "\n\n"))},
    {"vicuna-orca", VICUNA(WRAP("SYSTEM: ", "\n"))},
    {"zephyr", HEADED(AS_GIVEN, "<|", "|>\n", "<|endoftext|>\n")},
};

const char *chat_format_source(slice name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (slice_is(name, formats[i].name)) return formats[i].source;
    return NULL;
}

void chat_format_names(strbuf *names) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        strbuf_printf(names, "%s%s", i ? ", " : "", formats[i].name);
}

static bool has_token(const tokenizer *tok, const char *spelling) {
    return !spelling || tokenizer_find(tok, spelling) != NO_TOKEN;
}

const char *chat_format_for(const tokenizer *tok, slice architecture) {
    /* Their tokens are those of Qwen3, which calls tools otherwise. */
    if (has_word("qwen35 qwen35moe qwen4exp nemotron_h_moe", architecture) &&
        has_token(tok, "<|im_start|>"))
        return "qwen3.5";
    /* Fine-tuned models add their tokens to a base model's, so the later additions come first. Only
     * SentencePiece has <0x20>. */
    static const struct {
        const char *name, *token, *other_token;
    } signs[] = {
        {"phi4", "<|im_sep|>", NULL},
        {"gemma4", "<|turn>", NULL},
        {"gpt-oss", "<|channel|>", "<|return|>"},
        {"glm4", "[gMASK]", "<arg_key>"},
        {"lfm2", "<|tool_call_start|>", "<|im_start|>"},
        {"chatml", "<|im_start|>", NULL},
        {"openchat", "<|end_of_turn|>", NULL},
        {"deepseek3", "<｜Assistant｜>", NULL},
        {"deepseek", "<|EOT|>", NULL},
        {"llama3", "<|start_header_id|>", NULL},
        {"llama4", "<|header_start|>", NULL},
        {"gemma", "<start_of_turn>", NULL},
        {"phi3", "<|assistant|>", "<|end|>"},
        {"command-r", "<|START_OF_TURN_TOKEN|>", NULL},
        {"granite", "<|start_of_role|>", NULL},
        {"mistral3", "[SYSTEM_PROMPT]", "[ARGS]"},
        {"mistral-v7", "[SYSTEM_PROMPT]", "<0x20>"},
        {"mistral-v7-tekken", "[SYSTEM_PROMPT]", NULL},
        {"mistral-v3", "[INST]", "<0x20>"},
        {"mistral-v3-tekken", "[INST]", NULL},
        /* ChatML's end of a turn would be plain text here, so no answer would stop. */
        {"llama2", "</s>", "<0x20>"},
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (has_token(tok, signs[i].token) && has_token(tok, signs[i].other_token))
            return signs[i].name;
    return "chatml";
}
