#include "llm/meter.h"

/* For a model that works unseen: no answer begins sooner, and few models generate faster. */
enum { LEAST_LATENCY_MS = 250, MS_PER_TOKEN = 10 };

/* The id of a count's member is its usage_count plus FOUND_COUNT, or FOUND_PART for one of several parts. */
enum found {
    FOUND_USAGE = 1,
    FOUND_DELTA,
    FOUND_CHOICE,
    FOUND_FINISH,
    FOUND_PARTS,
    FOUND_START,
    FOUND_NOISE,
    FOUND_BLOCK_TYPE,
    FOUND_COUNT,
    FOUND_PART = FOUND_COUNT + COUNT_KINDS
};

/* clang-format off */
#define COUNT(name, count) {SPAN_INIT(name), FOUND_COUNT + (count), NULL, false}
#define PART(name, count) {SPAN_INIT(name), FOUND_PART + (count), NULL, false}
#define VALUE(name, id) {SPAN_INIT(name), id, NULL, false}
#define OBJECT(name, id, inside) {SPAN_INIT(name), id, inside, false}
#define LIST(name, id, inside) {SPAN_INIT(name), id, inside, true}
#define END {.id = 0}
/* clang-format on */

/* One table serves every API, since many servers speak several. Nothing in it leads into what a caller or a
 * model has written, such as a tool's input. */
static const struct json_watch INPUT_DETAILS[] = {COUNT("cached_tokens", COUNT_CACHED),
                                                  COUNT("cache_write_tokens", COUNT_WRITTEN), END};
static const struct json_watch CACHE_WRITES[] = {COUNT("ephemeral_1h_input_tokens", COUNT_CACHE_WRITE_1H),
                                                 END};
static const struct json_watch PART_CACHE_WRITES[] = {PART("ephemeral_1h_input_tokens", COUNT_CACHE_WRITE_1H),
                                                      END};
/* Anthropic's totals leave out some iterations that are billed, such as one that compacts the context. */
static const struct json_watch ITERATION[] = {
    PART("input_tokens", COUNT_INPUT),
    PART("output_tokens", COUNT_OUTPUT),
    PART("cache_read_input_tokens", COUNT_CACHE_READ),
    PART("cache_creation_input_tokens", COUNT_CACHE_WRITE),
    OBJECT("cache_creation", 0, PART_CACHE_WRITES),
    END,
};
static const struct json_watch USAGE[] = {
    COUNT("prompt_tokens", COUNT_PROMPT),
    COUNT("input_tokens", COUNT_INPUT),
    COUNT("completion_tokens", COUNT_OUTPUT),
    COUNT("output_tokens", COUNT_OUTPUT),
    COUNT("total_tokens", COUNT_TOTAL),
    COUNT("cache_read_input_tokens", COUNT_CACHE_READ),
    COUNT("cache_creation_input_tokens", COUNT_CACHE_WRITE),
    OBJECT("cache_creation", 0, CACHE_WRITES),
    LIST("iterations", FOUND_PARTS, ITERATION),
    OBJECT("prompt_tokens_details", 0, INPUT_DETAILS),
    OBJECT("input_tokens_details", 0, INPUT_DETAILS),
    END,
};
static const struct json_watch WITH_USAGE[] = {OBJECT("usage", 0, USAGE), END};
static const struct json_watch FUNCTION[] = {VALUE("arguments", FOUND_DELTA), END};
static const struct json_watch TOOL_CALL[] = {OBJECT("function", 0, FUNCTION), END};
static const struct json_watch CHAT_DELTA[] = {
    VALUE("content", FOUND_DELTA),
    VALUE("refusal", FOUND_DELTA),
    VALUE("reasoning", FOUND_DELTA),
    VALUE("reasoning_content", FOUND_DELTA),
    LIST("tool_calls", 0, TOOL_CALL),
    OBJECT("function_call", 0, FUNCTION),
    END,
};
static const struct json_watch CHOICE[] = {
    VALUE("index", FOUND_CHOICE), OBJECT("delta", FOUND_CHOICE, CHAT_DELTA), VALUE("text", FOUND_DELTA),
    VALUE("finish_reason", FOUND_FINISH), END};
static const struct json_watch MESSAGE_DELTA[] = {VALUE("text", FOUND_DELTA), VALUE("thinking", FOUND_DELTA),
                                                  VALUE("partial_json", FOUND_DELTA), END};
static const struct json_watch BLOCK[] = {VALUE("type", FOUND_BLOCK_TYPE), END};
static const struct json_watch EVENT[] = {
    OBJECT("usage", FOUND_USAGE, USAGE),         LIST("choices", 0, CHOICE),
    OBJECT("delta", FOUND_DELTA, MESSAGE_DELTA), /* in Responses it is the text itself */
    OBJECT("response", 0, WITH_USAGE),           OBJECT("message", FOUND_START, WITH_USAGE),
    VALUE("obfuscation", FOUND_NOISE), /* these two differ in every event, and tell nothing */
    VALUE("sequence_number", FOUND_NOISE),       OBJECT("item", 0, BLOCK),
    OBJECT("content_block", 0, BLOCK),           END,
};

/* Whether all the tokens of such a part of an answer come as deltas. Those of reasoning or a search do not.
 */
static bool is_shown_whole(struct span type)
{
    return http_list_has(SPAN("message, function_call, custom_tool_call, text, tool_use"), type);
}

static void take_count(struct meter *meter, enum usage_count kind, struct span text)
{
    uint64_t count;
    if (!json_number_up(text, WEIR_MAX_COUNT, &count))
        return;
    meter->counts[kind] = MAX(meter->counts[kind], count);
    meter->has_counts = meter->event.has_counts = true;
}

static void take_part(struct meter *meter, enum usage_count kind, struct span text)
{
    uint64_t count;
    meter->event.is_unique = true;
    if (json_number_up(text, WEIR_MAX_COUNT - meter->parts[kind], &count))
        meter->parts[kind] += count;
}

static void end_parts(struct meter *meter)
{
    for (enum usage_count kind = 0; kind < COUNT_KINDS; kind++) {
        meter->counts[kind] = MAX(meter->counts[kind], meter->parts[kind]);
        meter->parts[kind] = 0;
    }
}

static void take_deltas(struct meter *meter, uint64_t count, uint64_t bytes)
{
    meter->deltas += count;
    meter->delta_bytes += bytes;
    meter->has_output |= count > 0;
}

static void add_hole(struct meter *meter, const struct json_member *member, enum hole_kind kind, uint64_t len)
{
    if (len && !shape_add_hole(&meter->shape, (struct hole){member->text_from, len, kind}))
        meter->event.is_unique = true;
}

static void found_for_tokens(struct json_stream *json, const struct json_member *member)
{
    struct meter *meter = CONTAINER_OF(json, struct meter, tokens_json);
    if (member->id >= FOUND_PART) {
        take_part(meter, (enum usage_count)(member->id - FOUND_PART), member->text);
    } else if (member->id == FOUND_PARTS) {
        end_parts(meter);
    } else if (member->id >= FOUND_COUNT) {
        take_count(meter, (enum usage_count)(member->id - FOUND_COUNT), member->text);
    } else if (member->id == FOUND_USAGE) {
        meter->event.usage = (struct event_cut){member->from, member->to};
    } else if (member->id == FOUND_DELTA) {
        take_deltas(meter, member->size > 0, member->size);
        add_hole(meter, member, HOLE_DELTA, member->size);
    } else if (member->id == FOUND_NOISE) {
        add_hole(meter, member, member->size ? HOLE_STRING : HOLE_DIGITS,
                 MAX(member->size, member->text.len));
    } else if (member->id == FOUND_START) {
        meter->event.is_start = true;
    } else if (member->id == FOUND_BLOCK_TYPE) {
        meter->hides_tokens |= !is_shown_whole(member->text);
    } else {
        meter->event.has_choice = true;
        meter->has_finished |= member->id == FOUND_FINISH && member->size > 0;
    }
}

static void found_cost(struct json_stream *json, const struct json_member *member)
{
    struct meter *meter = CONTAINER_OF(json, struct meter, cost_json);
    meter->has_cost |= json_number_up(member->text, WEIR_MAX_COUNT, &meter->cost);
}

static void read_text(struct meter *meter, struct span part)
{
    if (meter->prompt)
        json_stream_add(&meter->tokens_json, part);
    if (meter->cost_from)
        json_stream_add(&meter->cost_json, part);
}

static void on_data(struct event_stream *events, struct span part, uint64_t offset)
{
    struct meter *meter = CONTAINER_OF(events, struct meter, events);
    meter->tokens_json.offset = offset;
    read_text(meter, part);
}

/* Asking for the usage adds one event with no choices, and "usage":null to each of the others. */
static struct event_cut on_event_end(struct event_stream *events)
{
    struct meter *meter = CONTAINER_OF(events, struct meter, events);
    struct event_cut cut = meter->event.usage;
    if (meter->event.has_counts && cut.to && !meter->event.has_choice)
        cut = EVENT_CUT_ALL;
    /* Some servers send counts of 0 until the end. */
    if (meter->event.has_counts && meter->counts[COUNT_OUTPUT]) {
        meter->deltas = meter->delta_bytes = 0;
        meter->has_counted_output |= !meter->event.is_start;
    }
    meter->is_repeatable = !meter->event.has_counts && !meter->event.is_unique && !meter->cost_from;
    meter->cut = cut;
    memset(&meter->event, 0, sizeof meter->event);
    json_stream_restart(&meter->tokens_json);
    return cut;
}

void meter_init(struct meter *meter, const struct prompt *prompt, const struct json_watch *cost_from,
                bool is_events)
{
    static const struct event_hooks hooks = {on_data, on_event_end};
    *meter = (struct meter){.prompt = prompt,
                            .cost_from = cost_from,
                            .is_events = is_events,
                            .hides_tokens = prompt && prompt->hides_tokens,
                            .events.hooks = &hooks};
    json_stream_init(&meter->tokens_json, is_events ? EVENT : WITH_USAGE, found_for_tokens);
    json_stream_init(&meter->cost_json, cost_from, found_cost);
}

void meter_fini(struct meter *meter)
{
    event_stream_fini(&meter->events);
}

/* Each of these two returns the bytes that it used. */
static size_t add_like_last(struct meter *meter, struct span piece, struct buf *edited)
{
    const struct shape_match match = shape_match(&meter->shape, piece);
    if (match.len == 0 || match.len > EVENT_HELD_MAX)
        return 0;
    take_deltas(meter, match.deltas, match.delta_bytes);
    if (edited)
        event_put(edited, span_take(piece, match.len), match.cut);
    return match.len;
}

static size_t parse_event(struct meter *meter, struct span piece, struct buf *edited)
{
    const bool is_from_start = event_stream_is_between(&meter->events);
    shape_clear(&meter->shape);
    const size_t used = event_stream_add(&meter->events, piece, edited);
    if (is_from_start && event_stream_is_between(&meter->events) && meter->is_repeatable)
        shape_keep(&meter->shape, span_take(piece, used), meter->cut);
    return used;
}

void meter_add(struct meter *meter, struct span piece, struct buf *edited)
{
    if (!meter->is_events) {
        read_text(meter, piece);
        return;
    }
    if (!meter_edits(meter))
        edited = NULL;
    while (piece.len) {
        const size_t used = meter->shape.len ? add_like_last(meter, piece, edited) : 0;
        piece = span_skip(piece, used ? used : parse_event(meter, piece, edited));
    }
}

void meter_end(struct meter *meter, struct buf *edited)
{
    if (meter->is_events)
        event_stream_end(&meter->events, meter_edits(meter) ? edited : NULL);
}

static struct tokens counted(const uint64_t *counts)
{
    struct tokens tokens = {
        .input = counts[COUNT_PROMPT],
        .cached_input = MAX(counts[COUNT_CACHED], counts[COUNT_CACHE_READ]),
        .cache_write = MAX(counts[COUNT_WRITTEN], counts[COUNT_CACHE_WRITE]),
        .output = counts[COUNT_OUTPUT],
    };
    if (!tokens.input)
        tokens.input = counts[COUNT_INPUT] + counts[COUNT_CACHE_READ] + counts[COUNT_CACHE_WRITE];
    /* Some servers give only a total, and some count reasoning only there. */
    const uint64_t rest = counts[COUNT_TOTAL] - MIN(counts[COUNT_TOTAL], tokens.input + tokens.output);
    if (tokens.input)
        tokens.output += rest;
    else
        tokens.input = rest;
    tokens.input = MIN(tokens.input, WEIR_MAX_COUNT);
    tokens.cached_input = MIN(tokens.cached_input, tokens.input);
    tokens.cache_write = MIN(tokens.cache_write, tokens.input - tokens.cached_input);
    tokens.cache_write_1h = MIN(counts[COUNT_CACHE_WRITE_1H], tokens.cache_write);
    return tokens;
}

struct tokens meter_tokens(const struct meter *meter)
{
    const struct prompt *prompt = meter->prompt;
    struct tokens tokens = counted(meter->counts);
    if (!tokens.input && !tokens.output)
        tokens.input = prompt->input;
    /* A delta is one token or more, so more of them than the maximum show that the server disregards it. */
    const uint64_t estimate = tokens.output + MAX(meter->deltas, meter->delta_bytes / BYTES_PER_TOKEN);
    const bool max_holds = prompt->names_max && meter->deltas <= prompt->output;
    tokens.output = MAX(tokens.output, MIN(estimate, max_holds ? prompt->output : WEIR_MAX_COUNT));
    return tokens;
}

struct tokens meter_tokens_when_cut(const struct meter *meter, uint64_t silent_ms, uint64_t total_ms)
{
    struct tokens tokens = meter_tokens(meter);
    if (meter->is_events ? meter->has_counted_output : meter->has_counts)
        return tokens;
    const uint64_t unseen_ms = meter->hides_tokens ? total_ms : silent_ms;
    const uint64_t unseen = (unseen_ms - MIN(unseen_ms, LEAST_LATENCY_MS)) / MS_PER_TOKEN;
    tokens.output = MAX(tokens.output, MIN(tokens.output + unseen, meter->prompt->output));
    return tokens;
}
