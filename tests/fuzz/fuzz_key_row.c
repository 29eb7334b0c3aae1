/* Whatever is accepted is written back as a row that reads the same. */
#include <assert.h>

#include "fuzz.h"
#include "keys/row.h"

static void check_row(struct span row)
{
    struct key key, again;
    if (!key_row_get(row, &key))
        return;
    struct buf rows = {0};
    key_rows_add(&rows, &key);
    struct span rest = buf_span(&rows);
    if (row.len <= UINT16_MAX) {
        const bool read = key_row_get(key_rows_cut(&rest), &again);
        assert(read && !rest.len && again.id == key.id && digest_equal(&again.digest, &key.digest));
        assert(again.former_count == key.former_count && span_equal(again.overrides, key.overrides));
        assert(again.edited_us == key.edited_us && span_equal(again.scopes, key.scopes));
        assert(again.suspended == key.suspended && span_equal(again.time_zone, key.time_zone));
        assert(memcmp(&again.changed, &key.changed, sizeof key.changed) == 0);
    }
    buf_fini(&rows);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rest = {(const char *)data, size};
    check_row(rest);
    while (rest.len)
        check_row(key_rows_cut(&rest));
    return 0;
}
