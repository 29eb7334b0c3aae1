#include "config/config.h"
#include "net/tls.h"

/* Accepts NULL. */
static bool check_certificates(const struct config *config, struct buf *faults,
                               const struct listen_address *listener)
{
    struct tls_certificates *set = NULL;
    bool usable = true;
    for (size_t i = 0; usable && listener && i < listener->certificate_count; i++) {
        const struct certificate *each = &listener->certificates[i];
        struct error error;
        usable = tls_certificates_add(&set, each->cert_path, each->key_path, &error);
        if (!usable)
            buf_printf(faults, "%s:%u:%u: %s\n", config->path, each->line, each->column, error.text);
    }
    tls_certificates_free(set);
    return usable;
}

/* Accepts NULL. */
static bool check_authorities(const struct config *config, struct buf *faults, const char *ca_path)
{
    if (!ca_path)
        return true;
    struct error error;
    struct tls_context *context = tls_client_new(ca_path, true, &error);
    const bool usable = context != NULL;
    tls_context_free(context);
    if (!usable)
        buf_printf(faults, "%s: %s\n", config->path, error.text);
    return usable;
}

bool tls_check_files(const struct config *config, struct buf *faults)
{
    bool usable = check_certificates(config, faults, config->admin) &&
                  check_certificates(config, faults, config->decisions) &&
                  check_authorities(config, faults, config->store.trust.ca_path);
    for (size_t i = 0; usable && i < config->listen_count; i++)
        usable = check_certificates(config, faults, &config->listen[i]);
    for (size_t i = 0; i < config->all_upstream_count; i++)
        for (size_t at = 0; usable && at < config->all_upstreams[i]->count; at++)
            usable = check_authorities(config, faults, config->all_upstreams[i]->origins[at].ca_file);
    return usable;
}
