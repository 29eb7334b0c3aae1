/* `weir audit`. */
#include <stdio.h>
#include <stdlib.h>

#include "audit/query.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "store/store.h"

static void add_json(struct buf *out, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    buf_add(out, span_of(text));
    out->failed |= !text;
    free(text);
}

/* As in: tier "starter" -> "production", name "ci" */
static void add_details(struct buf *out, const json_t *entry)
{
    json_t *details = json_object_get(entry, "details");
    if (strcmp(text_at(entry, "outcome"), "done") != 0)
        buf_add(out, SPAN("outcome unknown"));
    for (void *at = json_object_iter(details); at; at = json_object_iter_next(details, at)) {
        const json_t *value = json_object_iter_value(at);
        const json_t *former = json_object_get(json_object_get(entry, "before"), json_object_iter_key(at));
        const bool is_empty = !json_string_length(value) && !json_array_size(value) &&
                              !json_object_size(value) && !json_is_integer(value);
        if (is_empty && !former)
            continue;
        buf_printf(out, "%s%s ", out->len ? ", " : "", json_object_iter_key(at));
        if (former) {
            add_json(out, former);
            buf_add(out, SPAN(" -> "));
        }
        add_json(out, value);
    }
}

static void add_entry(struct listing *listing, const json_t *entry)
{
    if (listing->json) {
        add_json(listing_add_json(listing), entry);
        return;
    }
    struct buf actor = {0}, details = {0};
    buf_add(&actor, span_of(text_at(entry, "actor")));
    if (*text_at(entry, "sudo_user"))
        buf_printf(&actor, " (sudo by %s)", text_at(entry, "sudo_user"));
    add_details(&details, entry);
    listing_add_row(listing,
                    (struct span[]){span_of(text_at(entry, "time")), buf_span(&actor),
                                    span_of(text_at(entry, "via")), span_of(text_at(entry, "action")),
                                    span_of(text_at(entry, "target")), buf_span(&details)});
    buf_fini(&actor);
    buf_fini(&details);
}

static enum key_result list_pages(struct trail *trail, struct audit_query query, uint64_t limit,
                                  struct listing *listing, struct error *error)
{
    char cursor[U64_DIGITS + 1];
    do {
        json_t *page;
        query.limit = MIN(limit - listing->count, AUDIT_PAGE_MOST);
        const enum key_result result = audit_list(trail, &query, &page, error);
        if (result != KEY_OK)
            return result;
        const json_t *entries = json_object_get(page, "entries");
        for (size_t i = 0; i < json_array_size(entries); i++)
            add_entry(listing, json_array_get(entries, i));
        snprintf(cursor, sizeof cursor, "%s", text_at(page, "next"));
        query.cursor = cursor;
        json_decref(page);
        if (!listing_print_page(listing, error))
            return KEY_FAILED;
    } while (*cursor && listing->count < limit && !ferror(stdout));
    return KEY_OK;
}

static int list(const struct config *config, const struct audit_query *query, uint64_t limit, bool json)
{
    static const struct span HEADINGS[] = {SPAN_INIT("TIME"),   SPAN_INIT("ACTOR"),  SPAN_INIT("VIA"),
                                           SPAN_INIT("ACTION"), SPAN_INIT("TARGET"), SPAN_INIT("DETAILS")};
    struct listing listing = {json, HEADINGS, COUNT_OF(HEADINGS), .chosen = ~0U};
    struct error error;
    enum key_result result = KEY_OK;
    if (store_exists(config)) {
        struct store *store = store_open(config, STORE_COMMAND, &error);
        result = store ? list_pages(store->trail, *query, limit, &listing, &error) : KEY_FAILED;
        store_close(store);
    }
    if (result == KEY_OK)
        listing_print_end_of_store(&listing, "changes", config);
    listing_fini(&listing);
    if (result == KEY_OK)
        return EXIT_SUCCESS;
    return cli_fail(result == KEY_INVALID ? EXIT_MISTAKE : EXIT_FAILURE, "%s", error.text);
}

int audit_command(int argc, char **argv)
{
    struct config_source source = {0};
    struct audit_query query = {0};
    const char *limit_text = NULL;
    bool json = false;
    const struct flag flags[] = {
        {"actor", 0, "NAME", "made by this admin token or system user", .text = &query.actor},
        {"action", 0, "ACTION", "such as key.revoke; or key, account, ban or config", .text = &query.action},
        {"target", 0, "TARGET", "to this key's id, account or banned subject", .text = &query.target},
        {"search", 0, "TEXT", "with this anywhere in the entry", .text = &query.search},
        {"from", 0, "WHEN", "from this date or time on", .text = &query.from},
        {"to", 0, "WHEN", "before this date or time", .text = &query.to},
        {"limit", 0, "N", "only the newest N", .text = &limit_text},
        SETTINGS_FLAGS(&source),
        {"json", 0, NULL, "print JSON, with every detail", .on = &json},
        {0},
    };
    const struct syntax syntax = {
        .usage = "audit [OPTIONS]",
        .about =
            "Lists who changed which key, account, ban or setting, newest first. It works whether or not\n"
            "the gateway runs.",
        .flags = flags,
        .epilogue = "Example:\n  weir audit --action key.revoke --from 2027-01-01",
    };
    args_parse(&syntax, argc, argv);
    uint64_t limit = UINT64_MAX;
    if (limit_text && (!span_to_u64(span_of(limit_text), &limit) || limit == 0))
        return cli_fail(EXIT_MISTAKE, "--limit must be a whole number, 1 or more");
    struct config *config = settings_load(&source);
    const int status = list(config, &query, limit, json);
    config_free(config);
    return status;
}
