#include "config/pattern.h"

#include <ctype.h>

#include "config/names.h"
#include "http/message.h"

/* Any method may be matched, but one that is a letter away from a usual one would quietly match nothing. */
static bool check_method(struct span method, struct error *error)
{
    if (!name_is_valid(method))
        return error_set(error, "this is not a method and a path; write one like POST /v1/login, and "
                                "several as a list");
    struct suggestion suggestion = {.typed = method};
    for (struct span usual = SPAN("GET HEAD POST PUT PATCH DELETE OPTIONS"); usual.len;)
        suggestion_consider(&suggestion, span_cut(&usual, ' '));
    return suggestion.distance != 1 ||
           error_set(error, "the method looks mistyped; %s", suggestion_text(&suggestion));
}

/* OData and FHIR really have segments that start with a dollar. */
static bool is_dollar_word(struct span text)
{
    struct span words = SPAN("$metadata $batch $count $value $ref $query $all $entity $everything $export "
                             "$validate $expand $lookup $match");
    while (words.len)
        if (span_equal(span_cut(&words, ' '), text))
            return true;
    return false;
}

/* Products(7) can be meant as it stands. (json), user(s), login(.:format) and half a pair cannot. */
static bool has_group(struct span text)
{
    if (!span_has_any(text, "()"))
        return false;
    const struct span name = span_cut(&text, '(');
    return !name.len || span_has_any(name, ")") || !span_has_any(text, ")") ||
           span_has_any(span_take(text, 1), ".:") || span_starts(text, SPAN("s)"));
}

static bool has_broken_escape(struct span text)
{
    while (text.len) {
        const size_t before = text.len;
        if (percent_next(&text) == '%' && before - text.len == 1)
            return true;
    }
    return false;
}

#define NOT_A_REGEX "regular expressions are not read; write {name}, a final *, or a list"
#define IN_BRACES "a placeholder goes in braces; write /items/{id}"

/* What is wrong with a literal that is another router's syntax, and so would never match; or NULL. */
static const char *foreign_syntax(struct span text)
{
    if (has_group(text))
        return "regular expressions and optional groups are not read; write a list, or %28 and %29 for "
               "parentheses that are part of the path";
    if (text.ptr[0] == ':' || span_has_any(text, "<>") || span_contains(text, "-:") ||
        span_contains(text, ".:"))
        return IN_BRACES;
    if (span_has_any(text, "[]|^\\") || span_contains(text, ".+"))
        return NOT_A_REGEX;
    if (text.ptr[text.len - 1] == '$')
        return "regular expressions are not read, and the whole path must match anyway; remove the $";
    if (span_has_any(text, "$") && !is_dollar_word(text))
        return IN_BRACES ", or %24 for a $ that is part of the path";
    if (has_broken_escape(text))
        return IN_BRACES ", or %25 for a % that is part of the path";
    if (span_equal(text, SPAN("+")) || span_equal(text, SPAN("...")))
        return "this is another router's wildcard; write {name} for one segment, or a final * for the rest";
    if (span_has_any(text, "\"`") || span_contains(text, "\u2019") || span_contains(text, "\u201d"))
        return "a quote is left in the path; remove it";
    if (span_contains(text, "\u00a0") || span_contains(text, "\u200b") || span_contains(text, "\ufeff"))
        return "the path holds an invisible character; type it again";
    return NULL;
}

/* `decoded` is as long as `text`. */
static struct span decode_into(char *decoded, struct span text)
{
    size_t len = 0;
    while (text.len)
        decoded[len++] = percent_next(&text);
    return (struct span){decoded, len};
}

static bool parse_param(struct span text, char *decoded, const struct pattern *pattern,
                        struct segment *segment, struct error *error)
{
    struct span suffix = text;
    const struct span prefix = span_cut(&suffix, '{');
    const bool is_closed = span_has_any(suffix, "}");
    const struct span name = span_cut(&suffix, '}');
    if (!is_closed || !name_is_valid(name) || span_has_any(name, ".") || span_has_any(prefix, "}*") ||
        span_has_any(suffix, "{}*") || span_equal(suffix, SPAN("+")) || span_equal(suffix, SPAN("...")))
        return error_set(error, "a segment takes one placeholder, with a plain name; write /items/{id} or "
                                "/items/{id}.csv, or /items/* for the rest of the path");
    const char *foreign = foreign_syntax(text);
    if (foreign)
        return error_set(error, "%s", foreign);
    if (pattern_placeholder(pattern, name))
        return error_set(error, "a placeholder's name is repeated; give each its own");
    *segment = (struct segment){SEGMENT_PARAM, name, decode_into(decoded, prefix),
                                decode_into(decoded + prefix.len, suffix)};
    return true;
}

static bool parse_literal(struct span text, char *decoded, struct segment *segment, struct error *error)
{
    const char *foreign = text.len ? foreign_syntax(text) : NULL;
    if (foreign)
        return error_set(error, "%s", foreign);
    *segment = (struct segment){SEGMENT_LITERAL, .text = decode_into(decoded, text)};
    if (!text.len || span_equal(segment->text, SPAN(".")) || span_equal(segment->text, SPAN("..")))
        return error_set(error, "write the path without //, /./ or /../; those spellings are matched anyway");
    return true;
}

static bool parse_path(struct span path, struct segment *segments, char *decoded, struct pattern *pattern,
                       struct error *error)
{
    if (span_has_any(path, " "))
        return error_set(error, "a match is one path with no blanks; write several as a list, and a blank "
                                "as %%20");
    if (span_contains(path, ".*") || span_contains(path, "(?") || span_contains(path, ")?") ||
        path.ptr[path.len - 1] == '?')
        return error_set(error, NOT_A_REGEX);
    if (span_has_any(path, "?#;"))
        return error_set(error, "only the path is matched; remove the ?, # or ; and what follows it");
    for (struct span rest = span_skip(path, path.ptr[0] == '/'); rest.len; pattern->segment_count++) {
        if (pattern->segment_count == CONFIG_SEGMENTS_MAX)
            return error_set(error, "there are over %d segments; end the path sooner with /*",
                             CONFIG_SEGMENTS_MAX);
        struct segment *segment = &segments[pattern->segment_count];
        struct span text = span_cut(&rest, '/');
        if (span_has_any(text, "{}")) {
            if (!parse_param(text, decoded + (text.ptr - path.ptr), pattern, segment, error))
                return false;
        } else if (span_has_any(text, "*")) {
            if (text.len > 1 || rest.len)
                return error_set(error, "* stands alone, as the last segment; write /static/*, or {name} for "
                                        "one segment");
            *segment = (struct segment){.kind = SEGMENT_REST};
        } else if (!parse_literal(text, decoded + (text.ptr - path.ptr), segment, error)) {
            return false;
        }
    }
    return true;
}

bool pattern_parse(char *text, struct segment segments[CONFIG_SEGMENTS_MAX], char *decoded,
                   struct pattern *pattern, struct error *error)
{
    *pattern = (struct pattern){.path = span_of(text), .segments = segments};
    if (text[0] == '~' || text[0] == '^' || strstr(text, " ^") || strstr(text, " ~"))
        return error_set(error, NOT_A_REGEX);
    if (text[0] != '/' && strchr(text, ' ')) {
        struct span method = span_cut(&pattern->path, ' ');
        pattern->path = span_trim(pattern->path);
        for (size_t i = 0; i < method.len; i++)
            text[i] = (char)toupper((unsigned char)text[i]);
        if (!span_equal(method, SPAN("*")) && !span_equal(method, SPAN("ANY")) &&
            !span_equal(method, SPAN("ALL")))
            pattern->method = method;
    }
    if (pattern->method.len && !check_method(pattern->method, error))
        return false;
    if (span_contains(pattern->path, "://"))
        return error_set(error, "only the path is matched; remove the scheme and the host");
    if (!pattern->method.len && http_method_of(pattern->path) != METHOD_OTHER)
        return error_set(error,
                         "this method has no path; write them as a list, like [GET /items, POST /items]");
    if (!span_starts(pattern->path, SPAN("/")) && !span_equal(pattern->path, SPAN("*")))
        return error_set(error, "a path starts with /; write one like /v1/login or POST /v1/login");
    return parse_path(pattern->path, segments, decoded, pattern, error);
}

static bool method_covers(struct span wide, struct span narrow)
{
    return !wide.len || span_equal(wide, narrow) ||
           (span_equal(wide, SPAN("GET")) && span_equal(narrow, SPAN("HEAD")));
}

void pattern_add_text(struct buf *out, const struct pattern *pattern)
{
    buf_add(out, pattern->method);
    if (pattern->method.len)
        buf_add_char(out, ' ');
    buf_add(out, pattern->path);
}

bool pattern_is_open(const struct pattern *pattern)
{
    return pattern->segment_count && pattern->segments[pattern->segment_count - 1].kind == SEGMENT_REST;
}

size_t pattern_length(const struct pattern *pattern)
{
    return pattern->segment_count - pattern_is_open(pattern);
}

struct span pattern_literal(const struct pattern *pattern, size_t index)
{
    bool literal = index < pattern->segment_count && pattern->segments[index].kind == SEGMENT_LITERAL;
    return literal ? pattern->segments[index].text : SPAN("");
}

const struct segment *pattern_placeholder(const struct pattern *pattern, struct span name)
{
    for (size_t i = 0; i < pattern->segment_count; i++)
        if (pattern->segments[i].kind == SEGMENT_PARAM && span_equal(pattern->segments[i].text, name))
            return &pattern->segments[i];
    return NULL;
}

/* Past a pattern's end, it is a bare placeholder. */
static const struct segment *segment_at(const struct pattern *pattern, size_t index)
{
    static const struct segment ANY = {.kind = SEGMENT_PARAM};
    return index < pattern_length(pattern) ? &pattern->segments[index] : &ANY;
}

static bool span_iends(struct span text, struct span end)
{
    return text.len >= end.len && span_iequal(span_skip(text, text.len - end.len), end);
}

static bool segment_covers(const struct segment *wide, const struct segment *narrow)
{
    if (wide->kind == SEGMENT_LITERAL)
        return narrow->kind == SEGMENT_LITERAL && span_iequal(wide->text, narrow->text);
    if (narrow->kind == SEGMENT_LITERAL)
        return span_istarts(narrow->text, wide->prefix) &&
               span_iends(span_skip(narrow->text, wide->prefix.len), wide->suffix);
    return span_istarts(narrow->prefix, wide->prefix) && span_iends(narrow->suffix, wide->suffix);
}

static bool segments_overlap(const struct segment *a, const struct segment *b)
{
    if (a->kind == SEGMENT_LITERAL || b->kind == SEGMENT_LITERAL)
        return segment_covers(a, b) || segment_covers(b, a);
    return (span_istarts(a->prefix, b->prefix) || span_istarts(b->prefix, a->prefix)) &&
           (span_iends(a->suffix, b->suffix) || span_iends(b->suffix, a->suffix));
}

bool pattern_overlaps(const struct pattern *a, const struct pattern *b)
{
    if ((pattern_length(a) < pattern_length(b) && !pattern_is_open(a)) ||
        (pattern_length(b) < pattern_length(a) && !pattern_is_open(b)))
        return false;
    for (size_t i = 0; i < a->segment_count; i++)
        if (!segments_overlap(segment_at(a, i), segment_at(b, i)))
            return false;
    return method_covers(a->method, b->method) || method_covers(b->method, a->method);
}

bool pattern_covers(const struct pattern *wide, const struct pattern *a, const struct pattern *b)
{
    size_t length = MAX(pattern_length(a), pattern_length(b));
    if (pattern_is_open(wide) ? pattern_length(wide) > length
                              : pattern_length(wide) != length || (pattern_is_open(a) && pattern_is_open(b)))
        return false;
    for (size_t i = 0; i < wide->segment_count; i++)
        if (!segment_covers(segment_at(wide, i), segment_at(a, i)) &&
            !segment_covers(segment_at(wide, i), segment_at(b, i)))
            return false;
    return method_covers(wide->method, a->method) || method_covers(wide->method, b->method);
}
