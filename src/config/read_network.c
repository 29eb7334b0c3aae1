/* Listeners and upstreams. */
#include <stdio.h>
#include <sys/un.h>

#include "config/sections.h"
#include "config/token_strength.h"

enum { MAX_CERTIFICATES = 256, MAX_UPSTREAM_GROUPS = 256 };

/* The parsers of addresses quote what they are given, which may be a password or the environment's. */
static bool fail_address(struct reader *r, const struct node *node, const struct error *why,
                         const char *example)
{
    if (!memchr(node->text.ptr, '$', node->text.len) && !memchr(node->text.ptr, '@', node->text.len))
        return reader_fail(r, node, "%s", why->text);
    return reader_fail(r, node, "this is not an address like %s; write one, with no user name or password",
                       example);
}

static bool anchor_socket(struct reader *r, const struct node *node, struct endpoint *endpoint)
{
    if (!endpoint->is_unix)
        return true;
    const size_t most = sizeof((struct sockaddr_un){0}).sun_path - 1;
    const char *path = reader_path(r, node, span_of(endpoint->host));
    return path && ((size_t)snprintf(endpoint->host, sizeof endpoint->host, "%s", path) <= most ||
                    reader_fail(r, node,
                                "with its folder, this path is over %zu bytes; write a shorter one "
                                "that starts with /",
                                most));
}

static bool read_endpoint(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span text;
    struct error why;
    if (!read_text(r, node, &text))
        return false;
    return endpoint_parse(text, 0, setting->into, &why) ? anchor_socket(r, node, setting->into)
                                                        : fail_address(r, node, &why, "127.0.0.1:8080");
}

static bool read_certificate(struct reader *r, const struct node *node, void *item)
{
    struct certificate *certificate = item;
    *certificate = (struct certificate){.line = node->place.line, .column = node->place.column};
    const struct setting table[] = {
        FILE_SETTING("cert", &certificate->cert_path), FILE_SETTING("key", &certificate->key_path), {0}};
    if (!read_settings(r, node, table))
        return false;
    return (certificate->cert_path && certificate->key_path) ||
           reader_fail(r, node, "this needs two files; write {cert: FILE, key: FILE}");
}

static bool read_certificates(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct listen_address *address = setting->into;
    address->certificates = read_array(r, node, 1, MAX_CERTIFICATES, read_certificate,
                                       sizeof *address->certificates, &address->certificate_count);
    return address->certificates != NULL;
}

static bool read_listener(struct reader *r, const struct node *node, void *item)
{
    struct listen_address *address = item;
    const struct setting table[] = {SETTING("address", read_endpoint, &address->endpoint),
                                    SETTING("tls", read_certificates, address),
                                    {0}};
    return read_short_or_long(r, node, table);
}

bool read_listen(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    config->listen = read_array(r, node, 1, CONFIG_LISTENERS_MAX, read_listener, sizeof *config->listen,
                                &config->listen_count);
    if (node_is_default(node) && !r->upstreams.len)
        config->listen_count = 0;
    return config->listen != NULL;
}

bool read_optional_listener(struct reader *r, const struct node *node, const struct setting *setting)
{
    if (node_is_word(r, node, OFF_WORDS))
        return true;
    struct listen_address *address = reader_alloc(r, node, 1, sizeof *address);
    *(const struct listen_address **)setting->into = address;
    return address && read_listener(r, node, address);
}

static bool read_origin(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct origin *origin = setting->into;
    struct span text;
    struct error why;
    if (!read_text(r, node, &text))
        return false;
    return origin_parse(text, origin, &why) ? anchor_socket(r, node, &origin->endpoint)
                                            : fail_address(r, node, &why, "http://127.0.0.1:3000");
}

bool check_no_tls_settings(struct reader *r, const struct node *map, const char *scheme)
{
    NODE_EACH (entry, map)
        if (word_index("ca, verify, server_name", entry->name))
            return reader_fail(r, entry, "the URL does not use TLS; remove this, or write %s://", scheme);
    return true;
}

static bool read_http2(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct origin *origin = setting->into;
    origin->negotiates = false;
    return read_switch(r, node, &(struct setting)SWITCH_SETTING("http2", &origin->http2));
}

static bool read_server(struct reader *r, const struct node *node, void *item)
{
    struct origin *origin = item;
    const struct setting table[] = {
        SETTING("url", read_origin, origin), /* first, since it sets the others' defaults */
        FILE_SETTING("ca", &origin->ca_file),
        SWITCH_SETTING("verify", &origin->verify),
        STRING_SETTING("server_name", &origin->server_name),
        SETTING("http2", read_http2, origin),
        SWITCH_SETTING("keep_host", &origin->keep_host),
        SETTING("set_headers", read_set_headers, &origin->set_fields),
        {0},
    };
    return read_short_or_long(r, node, table) && (origin->tls || check_no_tls_settings(r, node, "https"));
}

/* Whether both are one port of this machine, as far as can be told without resolving a name. */
static bool same_port(const struct endpoint *listener, const struct endpoint *other)
{
    if (listener->is_unix || other->is_unix)
        return endpoint_equal(listener, other);
    bool everywhere = strcmp(listener->host, "0.0.0.0") == 0;
    bool loopback = word_index("localhost, 127.0.0.1", span_of(listener->host));
    return listener->port && listener->port == other->port &&
           (endpoint_equal(listener, other) ||
            ((everywhere || loopback) && word_index("localhost, 127.0.0.1, 0.0.0.0", span_of(other->host))));
}

/* An earlier group of the same servers, so that routes share its connections; or NULL. */
static const struct upstream_group *find_group(const struct reader *r, const struct upstream_group *wanted)
{
    const struct upstream_group *const *groups = (const void *)r->upstreams.ptr;
    for (size_t i = 0; i < wanted->index; i++) {
        size_t same = 0;
        while (groups[i]->count == wanted->count && same < wanted->count &&
               origin_equal(&groups[i]->origins[same], &wanted->origins[same]))
            same++;
        if (same == wanted->count)
            return groups[i];
    }
    return NULL;
}

bool read_upstream(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct upstream_group *group = reader_alloc(r, node, 1, sizeof *group);
    if (!group)
        return false;
    group->index = r->upstreams.len / sizeof(void *);
    group->origins = read_array(r, node, 1, MOST_ORIGINS, read_server, sizeof *group->origins, &group->count);
    if (!group->origins || !list_secrets(r, node, group))
        return false;

    const struct upstream_group *earlier = find_group(r, group);
    *(const struct upstream_group **)setting->into = earlier ? earlier : group;
    return earlier || add_upstream_group(r, node, group);
}

bool add_upstream_group(struct reader *r, const struct node *node, struct upstream_group *group)
{
    group->index = r->upstreams.len / sizeof(void *);
    if (group->index == MAX_UPSTREAM_GROUPS)
        return reader_fail(r, node, "there are over %d different upstreams; use fewer", MAX_UPSTREAM_GROUPS);
    return reader_append(r, node, &r->upstreams, (const void *)&group, sizeof(void *));
}

bool list_all_upstreams(struct reader *r, const struct node *root)
{
    r->config->all_upstreams = (void *)reader_copy(r, root, buf_span(&r->upstreams));
    r->config->all_upstream_count = r->upstreams.len / sizeof(void *);
    return r->config->all_upstreams != NULL;
}

/* A port that the gateway opens, and the setting that asks for it. */
struct wanted_port {
    const struct endpoint *endpoint;
    const struct node *node;
};

static bool check_port(struct reader *r, const struct wanted_port *ports, size_t index,
                       const struct node *upstream)
{
    const struct wanted_port *port = &ports[index];
    char address[ENDPOINT_TEXT_SIZE];
    endpoint_format(port->endpoint, address);
    for (const struct wanted_port *other = ports; other < port; other++)
        if (same_port(other->endpoint, port->endpoint))
            return reader_fail(r, node_is_default(port->node) ? other->node : port->node,
                               "\"%.*s\" and \"%.*s\" both want %s; give each its own port",
                               SPAN_ARG(other->node->name), SPAN_ARG(port->node->name), address);
    for (size_t i = 0; r->config->upstream && i < r->config->upstream->count; i++)
        if (same_port(port->endpoint, &r->config->upstream->origins[i].endpoint))
            return reader_fail(r, upstream,
                               "the gateway itself would listen on %s; set \"%.*s\" to another port", address,
                               SPAN_ARG(port->node->name));
    return true;
}

static bool check_token(struct reader *r, const struct node *root, const char *name, const char *token)
{
    return !token || !token_is_weak(span_of(token)) ||
           reader_fail(r, node_get(root, span_of(name)), "this token " TOKEN_IS_WEAK);
}

bool check_listeners(struct reader *r, const struct node *root)
{
    const struct config *config = r->config;
    const struct node *decisions = node_get(root, SPAN("decisions"));
    if (!config->upstream && !config->decisions)
        return place_error(r->error, root->place,
                           "there is no upstream; give your API's address, as in %s "
                           "http://127.0.0.1:3000",
                           config->path ? "upstream:" : "--upstream");
    if (config->decisions && !config->decisions_token && !endpoint_is_local(&config->decisions->endpoint))
        return reader_fail(r, decisions,
                           "other machines can reach this address; set decisions_token, or "
                           "listen on 127.0.0.1");
    if (!check_token(r, root, "admin_token", config->admin_token) ||
        !check_token(r, root, "decisions_token", config->decisions_token))
        return false;

    struct wanted_port ports[CONFIG_LISTENERS_MAX + 2];
    size_t count = 0;
    for (; count < config->listen_count; count++)
        ports[count] = (struct wanted_port){&config->listen[count].endpoint, node_get(root, SPAN("listen"))};
    if (config->admin)
        ports[count++] = (struct wanted_port){&config->admin->endpoint, node_get(root, SPAN("admin"))};
    if (config->decisions)
        ports[count++] = (struct wanted_port){&config->decisions->endpoint, decisions};
    for (size_t i = 0; i < count; i++)
        if (!check_port(r, ports, i, node_get(root, SPAN("upstream"))))
            return false;
    return true;
}
