#include "audit/query.h"

#include <inttypes.h>

#include "base/json_writer.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "base/subject_name.h"
#include "base/unicode.h"

enum { US_PER_S = 1000000 };

/* Entries are sifted as text, so few need parsing besides those that are listed. */
struct search {
    const char *target;
    struct buf members; /* a line for each text that an entry must hold, such as "actor":"ci" */
    struct buf quoted;  /* the query's `search` as a JSON string, in lower case */
    struct buf folded;
    uint64_t from_id, before_id;
    size_t limit, visited;
    json_t *entries;
    bool has_more, failed;
};

static void require_actor(struct search *search, const char *actor)
{
    if (!actor)
        return;
    json_write_string(&(struct json_writer){.out = &search->members}, "actor", span_of(actor));
    buf_add_char(&search->members, '\n');
}

/* The text may end a longer name, and be anywhere in the entry. A ban may have it in another spelling. */
static void require_target(struct search *search, const char *target)
{
    if (!target)
        return;
    struct buf quoted = {0}, encoded = {0};
    json_quote(&quoted, span_of(target));
    text_add_escaped(&encoded, span_of(target));
    if (!quoted.failed && encoded.len == strlen(target))
        buf_printf(&search->members, "%.*s\n", SPAN_ARG(span_skip(buf_span(&quoted), 1)));
    search->members.failed |= quoted.failed;
    search->target = target;
    buf_fini(&quoted);
    buf_fini(&encoded);
}

static bool require_action(struct search *search, const char *wanted, struct error *error)
{
    struct buf names = {0};
    bool found = false;
    for (enum audit_action action = AUDIT_NONE + 1; !found && action < AUDIT_ACTION_END; action++) {
        struct span name = span_of(audit_action_name(action));
        buf_printf(&names, ", %s", name.ptr);
        found = span_equal(name, span_of(wanted)) || span_equal(span_cut(&name, '.'), span_of(wanted));
    }
    if (found)
        buf_printf(&search->members, "\"action\":\"%s%s\n", wanted, strchr(wanted, '.') ? "\"" : ".");
    else
        error_format(error, "there is no such action; use key, account, ban, config, store%s",
                     buf_text(&names));
    buf_fini(&names);
    return found;
}

static bool read_time(const char *name, const char *text, uint64_t *id, struct error *error)
{
    if (!text)
        return true;
    struct time_syntax syntax = RFC3339_SYNTAX;
    struct parsed_time time;
    uint64_t unix_s;
    syntax.lenient = true;
    if (span_to_u64(span_of(text), &unix_s) && unix_s <= UINT32_MAX)
        *id = unix_s * US_PER_S;
    else if (rfc3339_parse(span_of(text), &syntax, &time) && time.day_exists && time.unix_s >= 0)
        *id = (uint64_t)time.unix_s * US_PER_S + time.fraction_ns / 1000;
    else
        return error_set(error, "%s must be a date such as 2027-01-31, an RFC 3339 time, or Unix seconds",
                         name);
    return true;
}

static bool read_query(struct search *search, const struct audit_query *query, struct error *error)
{
    uint64_t cursor = TRAIL_NEWEST;
    if (query->cursor && !span_to_u64(span_of(query->cursor), &cursor))
        return error_set(error, "the cursor must be the \"next\" of the page before");
    if (!read_time("from", query->from, &search->from_id, error) ||
        !read_time("to", query->to, &search->before_id, error))
        return false;
    search->before_id = MIN(search->before_id, cursor);
    require_actor(search, query->actor);
    require_target(search, query->target);
    json_quote(&search->quoted, unicode_fold_text(span_of(query->search), &search->folded));
    return !query->action || require_action(search, query->action, error);
}

static bool matches(struct search *search, struct span text)
{
    for (struct span rest = buf_span(&search->members); rest.len;) {
        const struct span member = span_cut(&rest, '\n');
        if (!memmem(text.ptr, text.len, member.ptr, member.len))
            return false;
    }
    const struct span unquoted = {search->quoted.ptr + 1, search->quoted.len - 2};
    return !unquoted.len || span_icontains(unicode_fold_text(text, &search->folded), unquoted);
}

/* A banned subject is KIND:VALUE, and is also found by its value. */
static bool is_named(const json_t *name, bool is_subject, struct span wanted)
{
    struct span text = span_of(json_string_value(name));
    if (!is_subject)
        return span_equal(text, wanted);
    struct span value = text;
    span_cut(&value, ':');
    struct buf subject = {0};
    buf_add(&subject, span_take(text, text.len - value.len));
    buf_add(&subject, wanted);
    const bool is_found = subject_is_spelled(text, wanted) || subject_is_spelled(text, buf_span(&subject));
    buf_fini(&subject);
    return is_found;
}

static bool has_target(const json_t *entry, struct span wanted)
{
    const bool is_ban =
        span_starts(span_of(json_string_value(json_object_get(entry, "action"))), SPAN("ban."));
    const json_t *names = json_object_get(json_object_get(entry, "details"), is_ban ? "subjects" : "ids");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_named(json_array_get(names, i), is_ban, wanted))
            return true;
    return is_named(json_object_get(entry, "target"), is_ban, wanted);
}

/* NULL if the entry is not one to list. */
static json_t *wanted_entry(struct search *search, struct trail_row row)
{
    if (!row.text.len || !matches(search, row.text))
        return NULL;
    json_t *entry = audit_row_json(row);
    search->failed |= !entry;
    if (!search->target || has_target(entry, span_of(search->target)))
        return entry;
    json_decref(entry);
    return NULL;
}

static void consider(void *context, struct trail_row row)
{
    struct search *search = context;
    if (search->has_more || row.id < search->from_id)
        return;
    json_t *entry = wanted_entry(search, row);
    search->has_more = entry && json_array_size(search->entries) == search->limit;
    if (search->has_more) {
        json_decref(entry);
        return;
    }
    search->failed |= entry && json_array_append_new(search->entries, entry) != 0;
    search->before_id = row.id;
    search->visited++;
}

static enum key_result run_search(struct trail *trail, struct search *search, json_t **json,
                                  struct error *error)
{
    if (search->members.failed || search->quoted.failed)
        return key_error(KEY_FAILED, error, "out of memory");
    do {
        search->visited = 0;
        if (!trail->read(trail, search->before_id, TRAIL_PAGE, (struct trail_visitor){consider, search},
                         error))
            return KEY_FAILED;
    } while (search->visited == TRAIL_PAGE);
    if (!search->failed && !search->folded.failed)
        *json = json_pack("{sO so}", "entries", search->entries, "next",
                          search->has_more ? json_sprintf("%" PRIu64, search->before_id) : json_null());
    return *json ? KEY_OK : key_error(KEY_FAILED, error, "an entry is damaged, or memory ran out");
}

enum key_result audit_list(struct trail *trail, const struct audit_query *query, json_t **json,
                           struct error *error)
{
    struct search search = {.before_id = TRAIL_NEWEST, .limit = query->limit, .entries = json_array()};
    *json = NULL;
    const enum key_result result =
        read_query(&search, query, error) ? run_search(trail, &search, json, error) : KEY_INVALID;
    json_decref(search.entries);
    buf_fini(&search.members);
    buf_fini(&search.quoted);
    buf_fini(&search.folded);
    return result;
}
