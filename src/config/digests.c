/* Lists the settings with a digest of each, so that two configurations can be compared without their values.
 */
#include "base/printable.h"
#include "config/pattern.h"
#include "config/sections.h"

enum { NAMED_DEPTH = 3 }; /* tiers.starter.hour */

struct lister {
    struct reader *reader;
    const struct node *root;
    struct buf list, name, value;
};

/* NOLINTBEGIN(misc-no-recursion): bounded by DOCUMENT_MAX_DEPTH */

static void put_value(struct buf *out, const struct node *node)
{
    struct error ignored; /* the setting's reader has accepted it */
    if (node->kind == NODE_TEXT && node->place.line && !node_is_default(node))
        environment_expand(out, node->text, &ignored);
    else
        buf_add(out, node->text);
    NODE_EACH (item, node) {
        buf_add(out, item->name);
        buf_add_char(out, '\0');
        put_value(out, item);
    }
    buf_add_char(out, '\n');
}

static bool add_digest(struct lister *lister, struct digest digest)
{
    struct setting_digest setting = {reader_copy(lister->reader, lister->root, buf_span(&lister->name)),
                                     setting_digest_of(digest)};
    if (lister->name.failed || lister->value.failed)
        return reader_fail(lister->reader, lister->root, TOO_LARGE);
    return setting.name &&
           reader_append(lister->reader, lister->root, &lister->list, &setting, sizeof setting);
}

static bool add_whole(struct lister *lister, const struct node *node)
{
    buf_clear(&lister->value);
    put_value(&lister->value, node);
    return add_digest(lister, digest_of(buf_span(&lister->value)));
}

/* A route is known by its first pattern, since its position changes whenever another is put before it. */
static bool add_routes(struct lister *lister, const struct node *routes)
{
    const struct config *config = lister->reader->config;
    for (size_t i = 0; routes->kind == NODE_LIST && i < MIN(routes->count, config->route_count); i++) {
        buf_clear(&lister->name);
        buf_add(&lister->name, SPAN("routes["));
        pattern_add_text(&lister->name, config->routes[i].patterns);
        buf_add_char(&lister->name, ']');
        if (!add_whole(lister, &routes->items[i]))
            return false;
    }
    return true;
}

static bool add_members(struct lister *lister, const struct node *map, unsigned depth)
{
    const size_t parent_len = lister->name.len;
    NODE_EACH (entry, map) {
        lister->name.len = parent_len;
        if (parent_len)
            buf_add_char(&lister->name, '.');
        text_add_printable(&lister->name, entry->name);
        const bool has_members = entry->kind == NODE_MAP && entry->count && depth < NAMED_DEPTH;
        if (!(has_members ? add_members(lister, entry, depth + 1) : add_whole(lister, entry)))
            return false;
    }
    return true;
}

/* NOLINTEND(misc-no-recursion) */

/* A token's file can change while the configuration does not. */
static bool add_tokens(struct lister *lister)
{
    const struct config *config = lister->reader->config;
    for (size_t i = 0; i < config->admin_token_count; i++) {
        buf_clear(&lister->name);
        buf_printf(&lister->name, "admin_tokens.%s.token", config->admin_tokens[i].name.ptr);
        if (!add_digest(lister, config->admin_tokens[i].digest))
            return false;
    }
    return true;
}

bool list_digests(struct reader *r, const struct node *root)
{
    struct lister lister = {.reader = r, .root = root};
    const struct node *routes = node_get(root, SPAN("routes"));
    if (add_members(&lister, root, 1) && (!routes || add_routes(&lister, routes)) && add_tokens(&lister)) {
        r->config->digests = (const void *)reader_copy(r, root, buf_span(&lister.list));
        r->config->digest_count = lister.list.len / sizeof *r->config->digests;
    }
    buf_fini(&lister.list);
    buf_fini(&lister.name);
    buf_fini(&lister.value);
    return r->config->digests != NULL;
}
