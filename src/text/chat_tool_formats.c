#include "text/chat_tool_formats.h"

#define EACH_CALL(body) \
    "{% for call in m.tool_calls or [] %}{% set f = call.function or call %}" body "{% endfor %}"
#define EACH_ARGUMENT(body) "{% for key, value in f.arguments | items %}" body "{% endfor %}"
#define BETWEEN(text) "{{ '" text "' if not loop.last }}"

/* Reasoning is shown only for the turn in progress, which follows the user's last message. */
#define FIND_LAST_USER                                 \
    "{% set ns = namespace(user=-1, name='') %}"       \
    "{% for m in messages %}{% if m.role == 'user' %}" \
    "{% set ns.user = loop.index0 %}{% endif %}{% endfor %}"
#define IS_CURRENT "loop.index0 > ns.user"
#define STARTS_RESULTS "loop.first or loop.previtem.role != 'tool'"
#define TAKE_SYSTEM                                                                  \
    "{% set system = messages[0].content if messages[0].role == 'system' else '' %}" \
    "{% set messages = messages[1:] if messages[0].role == 'system' else messages %}"

const char gemma4_template[] =
    "{% macro show(x, is_schema=false) %}"
    "{% if x is string %}<|\"|>{{ x }}<|\"|>"
    "{% elif x is mapping %}{{ '{' }}{% for key, value in x | dictsort %}{{ key }}:"
    "{{ show(value | upper if is_schema and key == 'type' and value is string else value, "
    "is_schema) }}" BETWEEN(
        ",") "{% endfor %}{{ '}' }}"
             "{% elif x is sequence %}[{% for each in x %}{{ show(each, is_schema) }}" BETWEEN(
                 ",") "{% endfor %}]"
                      "{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
                      "{{ bos_token }}" TAKE_SYSTEM FIND_LAST_USER
                      "{% if enable_thinking or tools or system %}"
                      "{{ '<|turn>system\\n' }}{{ '<|think|>\\n' if enable_thinking }}{{ system | "
                      "trim }}"
                      "{% for tool in tools or [] %}<|tool>declaration:{{ tool.function.name }}"
                      "{{ show({'description': tool.function.description or '', 'parameters': "
                      "tool.function.parameters or {}}, true) }}"
                      "<tool|>{% endfor %}{{ '<turn|>\\n' }}{% endif %}"
                      "{% for m in messages %}"
                      "{% set continues = not loop.first and loop.previtem.role == 'tool' %}"
                      "{% if m.role == 'tool' %}"
                      "{% set named = ns.calls | selectattr('id', 'equalto', m.tool_call_id) | "
                      "list %}"
                      "<|tool_response>response:{{ named[0].function.name if named else m.name or "
                      "ns.name }}"
                      "{{ show(m.content if m.content is mapping else {'value': m.content}) "
                      "}}<tool_response|>"
                      "{% elif m.role == 'assistant' %}{{ '<|turn>model\\n' if not continues }}"
                      "{% if m.reasoning_content and m.tool_calls and " IS_CURRENT " %}"
                      "{{ '<|channel>thought\\n' ~ m.reasoning_content ~ '\\n<channel|>' }}{% "
                      "endif %}"
                      "{{ (m.content or '') | trim }}{% set ns.calls = m.tool_calls or [] "
                      "%}" EACH_CALL(
                          "{% set ns.name = f.name %}<|tool_call>call:{{ f.name }}{{ "
                          "show(f.arguments or {}) }}<tool_call|>") "{{ '<turn|>\\n' if not "
                                                                    "m.tool_calls }}"
                                                                    "{% else %}{{ '<turn|>\\n' if "
                                                                    "continues }}"
                                                                    "{{ '<|turn>' ~ m.role ~ '\\n' "
                                                                    "~ m.content | trim ~ "
                                                                    "'<turn|>\\n' }}{% endif %}{% "
                                                                    "endfor %}"
                                                                    "{% if add_generation_prompt "
                                                                    "and not (messages and "
                                                                    "messages[-1].role == 'tool') "
                                                                    "%}"
                                                                    "{{ '<|turn>model\\n' }}{{ "
                                                                    "'<|channel>thought\\n<channel|"
                                                                    ">' if not enable_thinking "
                                                                    "}}{% endif %}";

const char glm4_template[] =
    "[gMASK]<sop>" FIND_LAST_USER "{% if tools %}{{ '<|system|>\\n# Tools\\n\\nYou may call one or "
    "more functions to assist with the "
    "user query.\\n\\nYou are provided with function signatures within <tools></tools> XML tags:\\n"
    "<tools>\\n' }}{% for tool in tools %}{{ tool | tojson ~ '\\n' }}{% endfor %}"
    "{{ '</tools>\\n\\nFor each function call, output the function name and arguments within the "
    "following XML format:\\n<tool_call>{function-name}<arg_key>{arg-key-1}</arg_key><arg_value>"
    "{arg-value-1}</arg_value><arg_key>{arg-key-2}</arg_key><arg_value>{arg-value-2}</arg_value>..."
    "</tool_call>' }}{% endif %}"
    "{% for m in messages %}{% if m.role == 'tool' %}{{ '<|observation|>' if " STARTS_RESULTS " }}"
    "<tool_response>{{ m.content }}</tool_response>"
    "{% elif m.role == 'assistant' %}<|assistant|>"
    "{{ '<think>' ~ m.reasoning_content | trim if m.reasoning_content and " IS_CURRENT " }}"
    "</think>{{ (m.content or '') | trim }}" EACH_CALL(
        "<tool_call>{{ f.name }}" EACH_ARGUMENT("<arg_key>{{ key }}</arg_key><arg_value>"
                                                "{{ value if value is string else value | tojson "
                                                "}}</arg_value>") "</tool_call>") "{% else %}<|{{ "
                                                                                  "m.role }}|>{{ "
                                                                                  "m.content }}{% "
                                                                                  "endif %}{% "
                                                                                  "endfor %}"
                                                                                  "{% if "
                                                                                  "add_generation_"
                                                                                  "prompt "
                                                                                  "%}<|assistant|>"
                                                                                  "{{ '</think>' "
                                                                                  "if "
                                                                                  "enable_thinking "
                                                                                  "is false else "
                                                                                  "'<think>' }}{% "
                                                                                  "endif %}";

const char gpt_oss_template[] =
    "{% macro fields(schema) %}{{ '{\\n' }}{% for key, x in schema.properties | items %}"
    "{{ '// ' ~ x.description ~ '\\n' if x.description }}"
    "{{ key }}{{ '?' if key not in (schema.required or []) }}: {{ type(x) }},"
    "{{ ' // default: ' ~ x.default | tojson if x.default is defined }}{{ '\\n' }}{% endfor %}"
    "{{ '}' }}{% endmacro %}"
    "{% macro type(x) %}{% if x.enum %}{{ x.enum | map('tojson') | join(' | ') }}"
    "{% elif x.anyOf or x.oneOf %}{% for each in x.anyOf or x.oneOf %}{{ type(each) }}" BETWEEN(
        " | ") "{% endfor %}"
               "{% elif x.type == 'array' %}{{ type(x.get('items') or {}) }}[]"
               "{% elif x.properties %}{{ fields(x) }}"
               "{% elif x.type is string %}{{ x.type | replace('integer', 'number') }}"
               "{% else %}{{ x.type | join(' | ') if x.type else 'any' }}{% endif %}{% endmacro "
               "%}" TAKE_SYSTEM FIND_LAST_USER "{{ '<|start|>system<|message|>You are ChatGPT, a "
               "large language model trained by OpenAI.\\n"
               "Knowledge cutoff: 2024-06\\nCurrent date: ' ~ strftime_now('%Y-%m-%d') ~ "
               "'\\n\\nReasoning: ' ~ "
               "reasoning_effort | default('medium') ~ '\\n\\n# Valid channels: analysis, "
               "commentary, final. "
               "Channel must be included for every message.' }}"
               "{{ \"\\nCalls to these tools must go to the commentary channel: 'functions'.\" if "
               "tools }}<|end|>"
               "{% if system or tools %}<|start|>developer<|message|>"
               "{{ '# Instructions\\n\\n' ~ system ~ '\\n\\n' if system }}"
               "{% if tools %}{{ '# Tools\\n\\n## functions\\n\\nnamespace functions {\\n\\n' }}"
               "{% for tool in tools %}{% set f = tool.function %}{{ '// ' ~ f.description ~ '\\n' "
               "if f.description }}"
               "type {{ f.name }} = ({{ '_: ' ~ fields(f.parameters) if f.parameters and "
               "f.parameters.properties }}"
               "{{ ') => any;\\n\\n' }}{% endfor %}} // namespace functions{% endif %}<|end|>{% "
               "endif %}"
               "{% for m in messages %}{% if m.role == 'tool' %}"
               "{% set named = ns.calls | selectattr('id', 'equalto', m.tool_call_id) | list %}"
               "<|start|>functions.{{ named[0].function.name if named else ns.name }}"
               " to=assistant<|channel|>commentary<|message|>{{ m.content | tojson }}<|end|>"
               "{% elif m.tool_calls %}{% set ns.calls = m.tool_calls %}"
               "{% if m.reasoning_content and " IS_CURRENT " %}"
               "<|start|>assistant<|channel|>analysis<|message|>{{ m.reasoning_content }}<|end|>{% "
               "endif %}"
               "{% if m.content %}<|start|>assistant<|channel|>commentary<|message|>{{ m.content "
               "}}<|end|>{% endif %}" EACH_CALL(
                   "{% set ns.name = f.name %}<|start|>assistant to=functions.{{ f.name }}"
                   "<|channel|>commentary json<|message|>{{ (f.arguments or {}) | tojson "
                   "}}<|call|>") "{% elif m.role == 'assistant' "
                                 "%}<|start|>assistant<|channel|>final<|message|>{{ m.content "
                                 "}}<|end|>"
                                 "{% else %}<|start|>{{ 'developer' if m.role == 'system' else "
                                 "m.role }}<|message|>{{ m.content }}<|end|>"
                                 "{% endif %}{% endfor %}{{ '<|start|>assistant' if "
                                 "add_generation_prompt }}";

#define PYTHON_CALLS                                                                              \
    "<|tool_call_start|>[" EACH_CALL("{{ f.name }}(" EACH_ARGUMENT(                               \
        "{{ key }}={{ value if value is boolean or value is none else value | tojson }}" BETWEEN( \
            ", ")) ")" BETWEEN(", ")) "]<|tool_call_end|>"

const char lfm2_template[] =
    "{{ bos_token }}" TAKE_SYSTEM
    "{% if system or tools %}{{ '<|im_start|>system\\n' ~ system }}{{ '\\n' if system and tools }}"
    "{{ 'List of tools: ' ~ tools | tojson if tools }}{{ '<|im_end|>\\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\\n' ~ (m.content or '') }}"
    "{% if m.tool_calls %}" PYTHON_CALLS "{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

const char mistral3_template[] =
    "{{ bos_token }}" TAKE_SYSTEM "{{ '[SYSTEM_PROMPT]' ~ system ~ '[/SYSTEM_PROMPT]' if system }}"
    "{{ '[AVAILABLE_TOOLS]' ~ tools | tojson ~ '[/AVAILABLE_TOOLS]' if tools }}"
    "{% for m in messages %}{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'system' %}[SYSTEM_PROMPT]{{ m.content }}[/SYSTEM_PROMPT]"
    "{% elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.content }}[/TOOL_RESULTS]"
    "{% elif m.role == 'assistant' %}"
    "{{ '[THINK]' ~ m.reasoning_content ~ '[/THINK]' if m.reasoning_content }}{{ m.content or '' "
    "}}" EACH_CALL(
        "[TOOL_CALLS]{{ f.name }}[ARGS]{{ (f.arguments or {}) | tojson }}") "{{ eos_token }}{% "
                                                                            "endif %}{% endfor %}";

const char qwen35_template[] = TAKE_SYSTEM FIND_LAST_USER
    "{% if system or tools %}{{ '<|im_start|>system\\n' }}"
    "{% if tools %}{{ '# Tools\\n\\nYou have access to the following "
    "functions:\\n\\n<tools>' }}"
    "{% for tool in tools %}{{ '\\n' ~ tool | tojson }}{% endfor %}"
    "{{ '\\n</tools>\\n\\nIf you choose to call a function ONLY reply in the "
    "following format with NO "
    "suffix:\\n\\n<tool_call>\\n<function=example_function_name>\\n<parameter="
    "example_parameter_1>\\n"
    "value_1\\n</parameter>\\n<parameter=example_parameter_2>\\nThis is the value "
    "for the second "
    "parameter\\nthat can span\\nmultiple "
    "lines\\n</parameter>\\n</function>\\n</tool_call>\\n\\n"
    "<IMPORTANT>\\nReminder:\\n- Function calls MUST follow the specified format: "
    "an inner "
    "<function=...></function> block must be nested within <tool_call></tool_call> "
    "XML tags\\n"
    "- Required parameters MUST be specified\\n- You may provide optional reasoning "
    "for your function "
    "call in natural language BEFORE the function call, but NOT after\\n- If there "
    "is no function call "
    "available, answer the question like normal with your current knowledge and do "
    "not tell the user "
    "about function calls\\n</IMPORTANT>' }}{{ '\\n\\n' if system }}{% endif %}"
    "{{ system | trim ~ '<|im_end|>\\n' }}{% endif %}"
    "{% for m in messages %}{% set text = (m.content or '') | trim %}"
    "{% if m.role == 'tool' %}{{ '<|im_start|>user' if " STARTS_RESULTS " }}"
    "{{ '\\n<tool_response>\\n' ~ text ~ '\\n</tool_response>' }}"
    "{{ '<|im_end|>\\n' if loop.last or loop.nextitem.role != 'tool' }}"
    "{% else %}{{ '<|im_start|>' ~ m.role ~ '\\n' }}"
    "{% if m.role == 'assistant' and " IS_CURRENT " %}"
    "{{ '<think>\\n' ~ m.reasoning_content | default('') | trim ~ "
    "'\\n</think>\\n\\n' }}{% endif %}"
    "{{ text }}{{ '\\n\\n' if text and m.tool_calls }}" EACH_CALL(
        "{{ '<tool_call>\\n<function=' ~ f.name ~ '>\\n' }}" EACH_ARGUMENT(
            "{{ '<parameter=' ~ key ~ '>\\n' }}{{ value | tojson if value is "
            "iterable and value is not string else value }}"
            "{{ '\\n</parameter>\\n' }}") "{{ '</function>\\n</tool_call>' "
                                          "}}" BETWEEN("\\n")) "{{ '<|im_end|>\\n' "
                                                               "}}{% endif %}{% "
                                                               "endfor %}"
                                                               "{% if "
                                                               "add_generation_"
                                                               "prompt %}{{ "
                                                               "'<|im_start|>"
                                                               "assistant\\n<think>"
                                                               "\\n' }}"
                                                               "{{ "
                                                               "'\\n</think>\\n\\n' "
                                                               "if enable_thinking "
                                                               "is false }}{% endif "
                                                               "%}";

/* Each call becomes part of its message's content. */
static const char lfm2_preamble[] =
    "{% if messages | selectattr('tool_calls') | list %}{% set spelled = namespace(messages=[]) %}"
    "{% for m in messages %}{% set text %}{% if m.tool_calls %}{{ m.content or '' }}" PYTHON_CALLS
    "{% endif %}{% endset %}"
    "{% set spelled.messages = spelled.messages + [{'role': m.role, 'content': text} if text else "
    "m] %}"
    "{% endfor %}{% set messages = spelled.messages %}{% endif %}";

/* The tools become the last system message, in the form that the model was trained on. */
static const char deepseek_preamble[] =
    "{% if tools %}{% set text %}{{ '## Tools\\nYou have access to the following tools:\\n\\n' }}"
    "{% for tool in tools %}{% set f = tool.function %}"
    "{{ '### ' ~ f.name ~ '\\nDescription: ' ~ f.description ~ '\\n\\nParameters: ' ~ "
    "(f.parameters or {}) | tojson ~ '\\n\\n' }}"
    "{% endfor %}{{ 'IMPORTANT: ALWAYS adhere to this exact format for tool use:\\n"
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tool_call_name<｜tool▁sep｜>tool_call_arguments"
    "<｜tool▁call▁end｜>{additional_tool_calls}<｜tool▁calls▁end｜>' }}{% endset %}"
    "{% set messages = messages + [{'role': 'system', 'content': text}] %}{% endif %}";

const char *chat_preamble_for(slice source) {
    if (source_mentions(source, "List of tools: ") && !source_mentions(source, "tool_calls"))
        return lfm2_preamble;
    if (source_mentions(source, "<｜tool▁sep｜>") && !source_mentions(source, "tools") &&
        !source_mentions(source, "```"))
        return deepseek_preamble;
    return "";
}
