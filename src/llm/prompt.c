#include "llm/prompt.h"

#include "base/clock.h"
#include "base/json_reader.h"

/* An image's tokens follow its size in pixels, not in bytes. This is about what a large one takes. */
enum { ATTACHMENT_TOKENS = 1500, LEAST_ATTACHMENT_BYTES = 256 };

/* Beyond any model's, and small enough to be multiplied. */
enum { MOST_CHOICES = 1000, MOST_OUTPUT = 1000000000 };

#define MEMBERS(X)                                                                                           \
    X(MODEL, "model")                                                                                        \
    X(STREAM, "stream")                                                                                      \
    X(STREAM_OPTIONS, "stream_options")                                                                      \
    X(MAX_TOKENS, "max_tokens")                                                                              \
    X(MAX_COMPLETION_TOKENS, "max_completion_tokens")                                                        \
    X(MAX_OUTPUT_TOKENS, "max_output_tokens")                                                                \
    X(N, "n")                                                                                                \
    X(BEST_OF, "best_of")                                                                                    \
    X(REASONING, "reasoning")                                                                                \
    X(REASONING_EFFORT, "reasoning_effort")                                                                  \
    X(THINKING, "thinking")                                                                                  \
    X(BACKGROUND, "background")                                                                              \
    X(MESSAGES, "messages")                                                                                  \
    X(PROMPT, "prompt")                                                                                      \
    X(INPUT, "input")                                                                                        \
    X(INPUTS, "inputs")                                                                                      \
    X(PREDICTION, "prediction")

#define X(id, name) MEMBER_##id,
enum member { MEMBERS(X) MEMBER_OTHER };
#undef X

struct parser {
    struct json_reader reader;
    struct buf *scratch;
    uint64_t bytes;         /* of text that would take as many tokens as the prompt */
    bool takes_attachments; /* the value that is being read */
    bool has_unseen;        /* the model is given more than the body shows */
    bool has_attachment;
    uint64_t prompts;                 /* the older Completions API takes a list of them */
    struct span values[MEMBER_OTHER]; /* as written; empty if missing */
};

/* Some servers disregard the letter case of names. */
static enum member member_named(struct span name)
{
#define X(id, text) SPAN_INIT(text),
    static const struct span NAMES[] = {MEMBERS(X)};
#undef X
    enum member member = 0;
    while (member < MEMBER_OTHER && !span_iequal(name, NAMES[member]))
        member++;
    return member;
}

/* Base64 has no blanks and is ASCII, unlike the text of a document. */
static bool is_encoded(struct span text)
{
    if (text.len < LEAST_ATTACHMENT_BYTES)
        return false;
    for (size_t at = 0; at < LEAST_ATTACHMENT_BYTES; at++)
        if (text.ptr[at] & 0x80)
            return false;
    return !memchr(text.ptr, ' ', text.len);
}

/* A `result` is an image that the model made. */
static bool is_attachment(struct span name, struct span text)
{
    if (span_equal(name, SPAN("image_url")) || span_equal(name, SPAN("file_data")))
        return true;
    return (span_equal(name, SPAN("data")) || span_equal(name, SPAN("result"))) && is_encoded(text);
}

/* What the provider has sealed for a later turn, such as reasoning. Its length does not tell its tokens. */
static bool is_opaque(struct span name, struct span text)
{
    return (span_starts(name, SPAN("encrypted_")) || span_equal(name, SPAN("signature")) ||
            span_equal(name, SPAN("fingerprint"))) &&
           is_encoded(text);
}

/* For a member of the body. Elsewhere, as in a tool's schema, what looks like an attachment is text. */
static bool takes_attachments(enum member member, struct span name)
{
    return member == MEMBER_MESSAGES || member == MEMBER_INPUT || member == MEMBER_PROMPT ||
           span_equal(name, SPAN("images")) || span_equal(name, SPAN("mask")) ||
           span_equal(name, SPAN("input_reference"));
}

/* The same for a member of a tool: an image's mask, or a container with its skills. */
static bool tool_takes_attachments(struct span name)
{
    return span_equal(name, SPAN("input_image_mask")) || span_equal(name, SPAN("environment")) ||
           span_equal(name, SPAN("container"));
}

/* Whether a string names input of any length: a stored conversation, a document, or a tool that the provider
 * runs itself. */
static bool brings_input(struct span name, struct span text)
{
    static const struct span NAMES[] = {SPAN_INIT("previous_response_id"), SPAN_INIT("conversation"),
                                        SPAN_INIT("file_id"), SPAN_INIT("file_url"), SPAN_INIT("file_data")};
    static const struct span TYPES[] = {
        SPAN_INIT("item_reference"),  SPAN_INIT("web_"), SPAN_INIT("file_search"),
        SPAN_INIT("code_"),           SPAN_INIT("mcp"),  SPAN_INIT("advisor"),
        SPAN_INIT("image_generation")};
    for (size_t at = 0; at < COUNT_OF(NAMES); at++)
        if (span_equal(name, NAMES[at]))
            return true;
    for (size_t at = 0; span_equal(name, SPAN("type")) && at < COUNT_OF(TYPES); at++)
        if (span_starts(text, TYPES[at]))
            return true;
    return false;
}

static void weigh_string(struct parser *parser, struct span name, struct span text)
{
    const size_t attachment_bytes = (size_t)ATTACHMENT_TOKENS * BYTES_PER_TOKEN;
    const bool is_attached = parser->takes_attachments && is_attachment(name, text);
    const bool is_capped = parser->takes_attachments && text.len > attachment_bytes && is_opaque(name, text);
    parser->bytes += is_attached || is_capped ? attachment_bytes : text.len;
    parser->has_attachment |= is_attached || is_capped;
    parser->has_unseen |= brings_input(name, text);
}

/* Reads a value, and counts it towards the prompt. The `url` of an image_url goes by that name, and likewise
 * the `id` of a conversation. NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_MAX_DEPTH */
static void weigh(struct parser *parser, struct span name)
{
    struct json_reader *reader = &parser->reader;
    const enum json_kind kind = json_read_peek(reader);
    if (kind == JSON_KIND_OBJECT) {
        const bool is_tool = reader->depth == 2 && span_equal(name, SPAN("tools"));
        struct span inner;
        for (json_read_enter(reader); json_read_member(reader, &inner);) {
            parser->bytes += inner.len;
            if (is_tool)
                parser->takes_attachments = tool_takes_attachments(inner);
            const bool is_part = span_equal(inner, SPAN("url")) ||
                                 (span_equal(inner, SPAN("id")) && span_equal(name, SPAN("conversation")));
            weigh(parser, is_part ? name : inner);
        }
    } else if (kind == JSON_KIND_ARRAY) {
        for (json_read_enter(reader); json_read_element(reader);) {
            if (reader->depth == 2 && span_iequal(name, SPAN("prompt")))
                parser->prompts += json_read_peek(reader) != JSON_KIND_NUMBER;
            weigh(parser, name);
        }
    } else if (kind == JSON_KIND_STRING) {
        weigh_string(parser, name, json_read_string(reader));
    } else {
        json_read_skip(reader);
        parser->bytes += BYTES_PER_TOKEN;
    }
}

/* The value that was read since `before`. */
static struct span read_since(const struct json_reader *reader, struct span before)
{
    return span_take(before, before.len - reader->rest.len);
}

/* False if one that we go by is repeated. */
static bool read_members(struct parser *parser)
{
    struct json_reader *reader = &parser->reader;
    bool repeated = false;
    struct span name;
    for (json_read_enter(reader); json_read_member(reader, &name);) {
        name = json_unescape(name, parser->scratch);
        const enum member member = member_named(name);
        json_read_peek(reader);
        const struct span before = reader->rest;
        parser->takes_attachments = takes_attachments(member, name);
        if (member >= MEMBER_MESSAGES)
            weigh(parser, name);
        else
            json_read_skip(reader);
        if (member != MEMBER_OTHER) {
            repeated |= parser->values[member].len > 0;
            parser->values[member] = read_since(reader, before);
        }
    }
    return !repeated;
}

static bool is_set(struct span value)
{
    return value.len && !span_equal(value, SPAN("null")) && !span_equal(value, SPAN("false"));
}

static struct span unquoted(struct span value)
{
    return span_starts(value, SPAN("\"")) ? (struct span){value.ptr + 1, value.len - 2} : value;
}

/* 0 for anything but a positive number. Some servers take one in quotes. */
static uint64_t count_in(const struct parser *parser, enum member member, uint64_t most)
{
    uint64_t count;
    return json_number_up(unquoted(parser->values[member]), most, &count) ? count : 0;
}

static void find_output(struct prompt *prompt, const struct parser *parser, const struct llm *llm)
{
    uint64_t each = 0;
    for (enum member member = MEMBER_MAX_TOKENS; member <= MEMBER_MAX_OUTPUT_TOKENS; member++)
        each = MAX(each, count_in(parser, member, MOST_OUTPUT));
    const uint64_t choices =
        MAX(count_in(parser, MEMBER_N, MOST_CHOICES), count_in(parser, MEMBER_BEST_OF, MOST_CHOICES));
    const uint64_t answers = MIN(MAX(choices, 1) * MAX(parser->prompts, 1), MOST_CHOICES);
    prompt->names_max = each > 0;
    prompt->output = (each ? each : llm->max_output) * answers;
}

static struct body_edit replacing(struct span body, struct span old, struct span new)
{
    return (struct body_edit){.at = (size_t)(old.ptr - body.ptr), .removed = old.len, .inserted = new};
}

/* Just inside the brace of an object. */
static struct span start_of(struct span object)
{
    return (struct span){object.ptr + 1, 0};
}

static struct body_edit edit_options(struct span body, struct span options, struct buf *scratch)
{
    struct json_reader reader = {.rest = options};
    struct body_edit edit = replacing(body, options, SPAN("{\"include_usage\":true}"));
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return edit;
    bool is_there = false;
    struct span name;
    for (json_read_enter(&reader); json_read_member(&reader, &name);) {
        json_read_peek(&reader);
        const struct span before = reader.rest;
        json_read_skip(&reader);
        const struct span value = read_since(&reader, before);
        if (span_equal(json_unescape(name, scratch), SPAN("include_usage"))) {
            is_there = true;
            edit = span_equal(value, SPAN("true")) ? (struct body_edit){0}
                                                   : replacing(body, value, SPAN("true"));
        } else if (!is_there) {
            edit = replacing(body, start_of(options), SPAN("\"include_usage\":true,"));
        }
    }
    return edit;
}

/* Only OpenAI's two Completions APIs leave the usage out of a stream unless they are asked. */
static struct body_edit edit_for_usage(const struct parser *parser, struct span body, struct span object,
                                       struct operation operation)
{
    const struct span *values = parser->values;
    if (!operation.is_completion && (operation.always_counts || values[MEMBER_INPUT].len))
        return (struct body_edit){0};
    if (values[MEMBER_STREAM_OPTIONS].len)
        return edit_options(body, values[MEMBER_STREAM_OPTIONS], parser->scratch);
    return replacing(body, start_of(object), SPAN("\"stream_options\":{\"include_usage\":true},"));
}

static bool asks_for_reasoning(const struct parser *parser)
{
    for (enum member member = MEMBER_REASONING; member <= MEMBER_THINKING; member++) {
        const struct span value = parser->values[member];
        if (is_set(value) && !span_contains(value, "\"disabled\"") && !span_contains(value, "\"none\""))
            return true;
    }
    return false;
}

/* Anthropic counts the input as a stream begins, so an attachment's true cost is never missed there. */
static bool bills_unseen(const struct parser *parser, const struct llm *llm)
{
    const bool is_stored_prompt = span_starts(parser->values[MEMBER_PROMPT], SPAN("{"));
    return asks_for_reasoning(parser) || parser->has_unseen || is_stored_prompt ||
           is_set(parser->values[MEMBER_PREDICTION]) || (parser->has_attachment && llm->api == LLM_OPENAI);
}

/* A server that goes by a part of the path would answer a prompt wherever it is sent. Another provider's
 * /conversations takes `inputs`, and answers them. */
static struct operation operation_of_body(struct operation operation, const struct parser *parser)
{
    const struct span *values = parser->values;
    const bool has_prompt =
        values[MEMBER_MESSAGES].len || values[MEMBER_PROMPT].len || values[MEMBER_INPUT].len;
    operation.only_amends &= !has_prompt;
    if (operation.is_free && values[MEMBER_INPUTS].len)
        return (struct operation){.always_counts = true};
    if (operation.only_stores && has_prompt && values[MEMBER_MODEL].len)
        operation.is_free = operation.only_stores = operation.is_upload = operation.has_no_output = false;
    return operation;
}

bool prompt_set_model(struct prompt *prompt, struct span model)
{
    prompt->model_len = model.len <= sizeof prompt->model ? model.len : 0;
    put_span(prompt->model, span_take(model, prompt->model_len));
    return prompt->model_len == model.len;
}

const char *prompt_read(struct prompt *prompt, const struct llm *llm, struct span path, struct span body,
                        struct buf *scratch)
{
    struct parser parser = {.reader.rest = json_without_bom(body), .scratch = scratch};
    memset(prompt, 0, offsetof(struct prompt, model));
    struct operation operation = prompt->operation = operation_at(path, scratch);
    prompt->operation.only_amends &= body.len == 0;
    prompt->output = operation.is_free ? 0 : llm->max_output;
    prompt->names_max = operation.is_free;
    if (json_read_peek(&parser.reader) != JSON_KIND_OBJECT)
        return NULL;
    const struct span object = parser.reader.rest;
    const bool is_clear = read_members(&parser);
    if (!json_read_end(&parser.reader))
        return "The body is not valid JSON in UTF-8, or is over 128 levels deep.";
    if (!is_clear)
        return "The body has a member twice, such as model or max_tokens. Send each once.";

    const struct span model = parser.values[MEMBER_MODEL];
    if (span_starts(model, SPAN("\"")) && !prompt_set_model(prompt, json_unescape(unquoted(model), scratch)))
        return "The model's name is over 256 bytes long.";
    prompt->operation = operation = operation_of_body(operation, &parser);
    prompt->input = operation.is_free ? 0 : MAX(divide_up(parser.bytes, BYTES_PER_TOKEN), 1);
    find_output(prompt, &parser, llm);
    if (operation.has_no_output) {
        prompt->output = 0;
        prompt->names_max = true;
    }
    const bool is_job = operation.may_be_job && is_set(parser.values[MEMBER_BACKGROUND]);
    prompt->hides_tokens = bills_unseen(&parser, llm) || is_job || operation.generates_media;
    prompt->streams = is_set(parser.values[MEMBER_STREAM]);
    if (prompt->streams && llm->api == LLM_OPENAI)
        prompt->for_usage = edit_for_usage(&parser, body, object, operation);
    if (is_job && !prompt->streams && !count_in(&parser, MEMBER_MAX_OUTPUT_TOKENS, MOST_OUTPUT))
        return "A background response is charged the most that it may use. Give it max_output_tokens.";
    return NULL;
}
