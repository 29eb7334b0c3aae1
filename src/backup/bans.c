/* Bans made by hand. The one item is the stored list (bans/list.h). */
#include "backup/parts.h"
#include "bans/store.h"
#include "base/clock.h"
#include "store/store.h"

bool dump_bans(struct dump *dump)
{
    struct span lines;
    if (!bans_read(dump->store->bans, &dump->item, &lines, dump->error))
        return false;
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    for (struct ban ban; ban_next(&lines, &ban);)
        dump->entries += ban.until_ms > now_ms;
    return true;
}

bool load_bans(struct load *load, struct span item)
{
    struct span lines;
    size_t merged = 0;
    if (!ban_list_open(item, &lines, load->error))
        return load_damaged(load);
    const bool ok = !load->store || bans_merge(load->store->bans, lines, &merged, load->error);
    load->added.of[PART_bans] += merged;
    return ok;
}
