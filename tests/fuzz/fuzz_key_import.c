/* Whatever is accepted must be fit for a header, a page and a terminal. */
#include <assert.h>

#include "fuzz.h"
#include "keys/fields.h"
#include "keys/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct config *config;
    struct error error = {""};
    if (!config)
        config = config_load(&(struct config_source){0}, &error);
    struct key_import *import =
        key_import_read("f", (struct span){(const char *)data, size}, config, size % 2, &error);
    if (!import) {
        assert(error.text[0] == 'f');
        return 0;
    }
    const struct key_batch batch = key_import_batch(import);
    for (size_t i = 0; i < batch.count; i++) {
        struct key key;
        batch.fetch(batch.context, i, &key);
        assert(key.id && config_tier(config, key.tier));
        assert(key_check_text("account", key.account, &error) && key_check_text("name", key.name, &error));
    }
    key_import_free(import);
    return 0;
}
