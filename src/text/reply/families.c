/* How each family of models writes its reasoning and its calls. The rules must allow only calls
 * that the reader takes. */
#include "text/chat_templates.h"
#include "text/reply/parser.h"

static const think_style think_styles[] = {
    {.sign = CHANNEL "final",
     .open = CHANNEL "analysis" MESSAGE,
     .close = MESSAGE_END NEXT_MESSAGE CHANNEL "final" MESSAGE,
     .opening = CHANNEL "analysis" MESSAGE,
     .closing = MESSAGE_END NEXT_MESSAGE CHANNEL "final" MESSAGE,
     .answer_start = CHANNEL "final" MESSAGE},
    {.sign = "<|channel>",
     .open = "<|channel>thought",
     .close = "<channel|>",
     .opening = "<|channel>thought\n",
     .closing = "\n<channel|>",
     .reopens = true,
     .turn_end = "<turn|>\n",
     .turn_start = "<|turn>model\n"},
    {.sign = "[THINK]",
     .open = "[THINK]",
     .close = "[/THINK]",
     .opening = "[THINK]",
     .closing = "[/THINK]"},
    {.open = "<think>", .close = "</think>", .opening = "<think>\n", .closing = "\n</think>\n\n"},
};

const think_style *think_style_of(const chat_template *chat) {
    slice source = chat_template_source(chat);
    const think_style *style = think_styles;
    while (style->sign && !source_mentions(source, style->sign)) style++;
    return style;
}

#define TOOL_CALL_TAGS \
    { [MARK_OPEN] = "<tool_call>", [MARK_CLOSE] = "</tool_call>" }
#define JSON_CALL "{ \"name\" : \"@\" , \"arguments\" :"

#define KEY(name) "gap \"\\\"" name "\\\"\" gap \":\" "
#define NAME_START KEY("name") "gap \"\\\"\" "
#define NAME_END(key) "\"\\\"\" gap \",\" " KEY(key)
#define ITEM_START "gap \"{\" "
#define ITEM_END "(\",\" " KEY("id") "gap \"\\\"\" id \"\\\"\")? gap \"}\" "

#define DEEPSEEK(words) "<｜tool▁" words "｜>"
#define DEEPSEEK_MARKS                                                                \
    {                                                                                 \
        [MARK_OPEN] = DEEPSEEK("calls▁begin"), [MARK_CLOSE] = DEEPSEEK("calls▁end"),  \
        [MARK_ITEM] = DEEPSEEK("call▁begin"), [MARK_ITEM_END] = DEEPSEEK("call▁end"), \
        [MARK_ARGS] = DEEPSEEK("sep")                                                 \
    }
#define R1_HEAD DEEPSEEK("call▁begin") "function" DEEPSEEK("sep")
#define R1_TAIL " " CODE_FENCE " " DEEPSEEK("call▁end") " "
#define R1_TAIL_RULE "gap \"" CODE_FENCE "\" gap item-end"
#define CALL_CHANNEL "(\"" CHANNEL "\" (\"commentary\" | \"analysis\"))?"

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): macros join strings */
const call_format call_formats[CALLS_COUNT] =
    {
        [CALLS_HERMES] =
            {
                .name = "Hermes",
                .sign = "<tool_call>{\"name\":\"" PROBE_NAME "\",\"arguments\":",
                .marks = TOOL_CALL_TAGS,
                .reader = read_call_object,
                .draft_starts = {"<tool_call> {"},
                .bare_starts = {JSON_CALL},
                .rules = {"{", NAME_START, NAME_END("arguments"), "gap", "gap \"}\"", "gap close",
                          NULL, true, KEY("arguments")},
            },
        [CALLS_XML] =
            {
                .name = "Qwen3-Coder",
                .sign = "<tool_call>" FUNCTION_START PROBE_NAME ">",
                .marks = TOOL_CALL_TAGS,
                .notation = &qwen_notation,
                .reader = read_function_tag,
                .draft_starts = {"<tool_call> " FUNCTION_START, FUNCTION_START},
                .bare_starts = {FUNCTION_START "@>\n"},
                .rules = {FUNCTION_START, "", "\">\\n\"", "", "\"" FUNCTION_END "\"", "gap close",
                          .repeats = true},
            },
        /* Its opener is optional, and its template refuses a turn with two calls. */
        [CALLS_LLAMA3] =
            {
                .name = "Llama 3",
                .sign = "<|end_header_id|>{\"name\":\"" PROBE_NAME "\",\"parameters\":",
                .marks = {[MARK_OPEN] = "<|python_tag|>"},
                .reader = read_call_object,
                .rules = {"{", "(" KEY("type") "gap \"\\\"function\\\",\")? " NAME_START,
                          NAME_END("parameters"), "gap", "gap \"}\"", "",
                          .other_head = KEY("parameters")},
            },
        [CALLS_MISTRAL_ARRAY] =
            {
                .name = "Mistral Nemo",
                .sign = "[TOOL_CALLS][{\"name\":\"" PROBE_NAME,
                .marks = {[MARK_OPEN] = "[TOOL_CALLS]"},
                .short_ids = true,
                .reader = read_call_array,
                .draft_starts = {"[TOOL_CALLS] ["},
                .bare_starts = {"[ " JSON_CALL},
                .rules = {"[", ITEM_START NAME_START, NAME_END("arguments"), "gap",
                          ITEM_END "gap \"]\"", "", ITEM_END "(\",\" call " ITEM_END ")* gap \"]\"",
                          false, ITEM_START KEY("arguments")},
            },
        [CALLS_MISTRAL_ARGS] =
            {
                .name = "Mistral Small",
                .sign = "[TOOL_CALLS]" PROBE_NAME "[",
                .marks =
                    {[MARK_OPEN] = "[TOOL_CALLS]", [MARK_ID] = "[CALL_ID]", [MARK_ARGS] = "[ARGS]"},
                .short_ids = true,
                .reader = read_call_name,
                .after_arguments = read_content,
                .draft_starts = {"[TOOL_CALLS]"},
                .bare_starts = {"@[ARGS]", "@[CALL_ID]#########[ARGS]"},
                .rules = {"", "", "(call-id id)? args", "", "", "", .repeats = true},
            },
        [CALLS_GLM] =
            {
                .name = "GLM",
                .sign = "<tool_call>" PROBE_NAME "</tool_call>",
                .marks = TOOL_CALL_TAGS,
                .notation = &glm_notation,
                .reader = read_bare_name,
                .draft_starts = {"<tool_call>"},
                .rules = {"", "", "\"\\n\"?", "", "", "gap close", .repeats = true},
            },
        [CALLS_GEMMA] =
            {
                .name = "Gemma 4",
                .sign = "<|tool_call>call:" PROBE_NAME "{",
                .marks = {[MARK_OPEN] = "<|tool_call>", [MARK_CLOSE] = "<tool_call|>"},
                .notation = &gemma_notation,
                .reader = read_call_head,
                .after_arguments = read_call_tail,
                .forms = {" call:", "{", NULL, " <tool_call|>"},
                .draft_starts = {"<|tool_call> call:"},
                .rules = {"call:", "", "", "", "", "gap close", .repeats = true},
            },
        [CALLS_PYTHON] =
            {
                .name = "LFM",
                .sign = "<|tool_call_start|>[" PROBE_NAME "(",
                .marks = {[MARK_OPEN] = "<|tool_call_start|>", [MARK_CLOSE] = "<|tool_call_end|>"},
                .notation = &python_notation,
                .reader = read_call_head,
                .after_arguments = read_call_tail,
                .forms = {" [", "(", " ,", " ] <|tool_call_end|>"},
                .draft_starts = {"<|tool_call_start|> ["},
                .rules = {"[", "", "\"(\"", "", "\")]\"", "gap close",
                          "\")\" (\",\" gap call \")\")* \"]\"", true, NULL},
            },
        [CALLS_DEEPSEEK] =
            {
                .name = "DeepSeek V3.1",
                .sign = DEEPSEEK("call▁begin") PROBE_NAME DEEPSEEK("sep") "{",
                .marks = DEEPSEEK_MARKS,
                .reader = read_call_head,
                .after_arguments = read_call_tail,
                .forms = {" " DEEPSEEK("call▁begin"), DEEPSEEK("sep"),
                          " " DEEPSEEK("call▁end") " " DEEPSEEK("call▁begin"),
                          " " DEEPSEEK("call▁end") " " DEEPSEEK("calls▁end")},
                .draft_starts = {DEEPSEEK("calls▁begin")},
                .rules = {"", "item", "args", "gap", "gap item-end", "gap close",
                          "gap item-end (gap call gap item-end)*", false, NULL},
            },
        [CALLS_DEEPSEEK_R1] =
            {
                .name = "DeepSeek R1",
                .sign = R1_HEAD PROBE_NAME CODE_FENCE "json",
                .marks = DEEPSEEK_MARKS,
                .reader = read_call_head,
                .after_arguments = read_call_tail,
                .forms = {" " R1_HEAD, "\n" CODE_FENCE "json", R1_TAIL R1_HEAD,
                          R1_TAIL DEEPSEEK("calls▁end")},
                .draft_starts = {DEEPSEEK("calls▁begin")},
                .rules = {"", "item \"function\" args", "\"\\n" CODE_FENCE "json\"", "gap",
                          R1_TAIL_RULE, "gap close", R1_TAIL_RULE " (gap call " R1_TAIL_RULE ")*",
                          false, NULL},
            },
        /* The recipient may come before the channel or after it. The end token closes the call. */
        [CALLS_HARMONY] =
            {
                .name = "Harmony",
                .sign = "to=" FUNCTIONS PROBE_NAME CHANNEL,
                .after_arguments = read_header,
                .rules = {"", CALL_CHANNEL " \" to=" FUNCTIONS "\"",
                          CALL_CHANNEL " ((\" \" | \" \"? \"<|constrain|>\") \"json\")? \"" MESSAGE
                                       "\"",
                          "gap", "", "", NULL, false, NULL},
            },
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */
