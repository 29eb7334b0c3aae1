/* /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says where that
 * hierarchy is mounted: see cgroups(7) and proc(5). Version 1 has a hierarchy for each controller, and
 * version 2 has one for all. A machine may have both. */
#include "base/processors.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"

enum { MOST_FILE_BYTES = 16 << 20 };

/* Empty if it cannot be read. */
static struct span read_file(const char *folder, const char *name, struct buf *text)
{
    char path[PATH_MAX];
    buf_clear(text);
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path ||
        !file_read(path, MOST_FILE_BYTES, text, &(struct error){0}))
        buf_clear(text);
    return buf_span(text);
}

static struct span read_line(const char *folder, const char *name, struct buf *text)
{
    struct span lines = read_file(folder, name, text);
    return span_cut(&lines, '\n');
}

/* Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No quota is "max" or "-1". */
static uint32_t quota_of_group(const char *folder)
{
    struct buf first = {0}, second = {0};
    struct span period = read_line(folder, "cpu.max", &first);
    struct span quota = span_cut(&period, ' ');
    if (!quota.len) {
        quota = read_line(folder, "cpu.cfs_quota_us", &first);
        period = read_line(folder, "cpu.cfs_period_us", &second);
    }
    uint64_t quota_us, period_us, processors = UINT32_MAX;
    if (span_to_u64(quota, &quota_us) && span_to_u64(period, &period_us) && quota_us && period_us)
        processors = (quota_us - 1) / period_us + 1;
    buf_fini(&first);
    buf_fini(&second);
    return (uint32_t)MIN(processors, UINT32_MAX);
}

static bool lists_cpu(struct span names)
{
    while (names.len)
        if (span_equal(span_cut(&names, ','), SPAN("cpu")))
            return true;
    return false;
}

/* Each line is ID:CONTROLLERS:PATH, and that of version 2 has no controllers. */
static struct span find_group(struct span lines, bool version_2)
{
    while (lines.len) {
        struct span line = span_cut(&lines, '\n');
        span_cut(&line, ':');
        const struct span controllers = span_cut(&line, ':');
        if (version_2 ? !controllers.len : lists_cpu(controllers))
            return line;
    }
    return (struct span){0};
}

/* mountinfo writes a blank or a backslash in octal, as \040 or \134. */
static void add_unescaped(struct buf *out, struct span path)
{
    for (size_t i = 0; i < path.len; i++) {
        const char *at = path.ptr + i;
        if (at[0] == '\\' && i + 3 < path.len) {
            buf_add_char(out, (char)((at[1] & 3) << 6 | (at[2] & 7) << 3 | (at[3] & 7)));
            i += 3;
        } else {
            buf_add_char(out, at[0]);
        }
    }
}

/* A container often has only its own group mounted. Returns false unless `*group` is the mounted one or lies
 * below it, and then leaves the rest of the way in `*group`. */
static bool make_relative(struct span *group, struct span mounted_group)
{
    struct buf top = {0};
    if (!span_equal(mounted_group, SPAN("/")))
        add_unescaped(&top, mounted_group);
    const bool is_below = group->len && span_starts(*group, (struct span){buf_text(&top), top.len}) &&
                          (group->len == top.len || group->ptr[top.len] == '/');
    if (is_below)
        *group = span_skip(*group, top.len);
    buf_fini(&top);
    return is_below && !span_starts(*group, SPAN("/../"));
}

/* A line is: ID PARENT DEVICE MOUNTED-GROUP MOUNT-POINT OPTIONS [TAGS...] - TYPE SOURCE OPTIONS */
static uint32_t quota_of_mount(const char *root, struct span line, struct span groups)
{
    for (int skipped = 0; skipped < 3; skipped++)
        span_cut(&line, ' ');
    const struct span mounted_group = span_cut(&line, ' ');
    const struct span mount_point = span_cut(&line, ' ');
    while (line.len && !span_equal(span_cut(&line, ' '), SPAN("-")))
        continue;
    const struct span type = span_cut(&line, ' ');
    span_cut(&line, ' ');
    const bool version_2 = span_equal(type, SPAN("cgroup2"));
    if (!version_2 && !(span_equal(type, SPAN("cgroup")) && lists_cpu(line)))
        return UINT32_MAX;
    struct span group = find_group(groups, version_2);
    if (!make_relative(&group, mounted_group))
        return UINT32_MAX;

    struct buf folder = {0};
    buf_add(&folder, span_of(root));
    add_unescaped(&folder, mount_point);
    uint32_t least = UINT32_MAX;
    do { /* `group` is empty or begins with a slash, so the first round reads the mount point itself */
        buf_add(&folder, span_cut(&group, '/'));
        buf_add_char(&folder, '/');
        const uint32_t quota = quota_of_group(buf_text(&folder));
        least = MIN(least, quota);
    } while (group.len);
    buf_fini(&folder);
    return least;
}

uint32_t processors_quota(const char *root)
{
    struct buf group_text = {0}, mount_text = {0};
    const struct span groups = read_file(root, "proc/self/cgroup", &group_text);
    uint32_t least = UINT32_MAX;
    for (struct span mounts = read_file(root, "proc/self/mountinfo", &mount_text); mounts.len;) {
        const uint32_t quota = quota_of_mount(root, span_cut(&mounts, '\n'), groups);
        least = MIN(least, quota);
    }
    buf_fini(&group_text);
    buf_fini(&mount_text);
    return least;
}

static uint32_t available;

static void count_available(void)
{
    cpu_set_t allowed;
    const long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                           : sysconf(_SC_NPROCESSORS_ONLN);
    const uint32_t quota = processors_quota("");
    available = MIN((uint32_t)MAX(count, 1), quota);
}

uint32_t processors_available(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_available);
    return available;
}
