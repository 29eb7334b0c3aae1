/* Bans made by hand. The one item is the stored list (bans/list.h). */
#include "backup/parts.h"
#include "bans/store.h"
#include "base/clock.h"
#include "store/store.h"

/* A ban that was lifted keeps its line for a while. */
static size_t count_in_force(struct span lines)
{
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    size_t count = 0;
    for (struct ban ban; ban_next(&lines, &ban);)
        count += ban.until_ms > now_ms;
    return count;
}

bool dump_bans(struct dump *dump)
{
    struct span lines;
    if (!bans_read(dump->store->bans, &dump->item, &lines, dump->error))
        return false;
    dump->entries += count_in_force(lines);
    return true;
}

bool load_bans(struct load *load, struct span item)
{
    struct span lines;
    size_t merged = 0;
    if (!ban_list_open(item, &lines, load->error))
        return load_damaged(load);
    const bool ok = !load->store || bans_merge(load->store->bans, lines, &merged, load->error);
    load->added.of[PART_bans] += MIN(merged, count_in_force(lines));
    return ok;
}
