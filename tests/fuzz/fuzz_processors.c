/* The input is /proc/self/cgroup, /proc/self/mountinfo and a group's cpu.max, with a bar between them. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "base/processors.h"
#include "base/span.h"
#include "fuzz.h"

static char root[] = "/tmp/weir-fuzz-XXXXXX";
static const char *const FOLDERS[] = {"proc", "proc/self", "cg"};
static const char *const FILES[] = {"proc/self/cgroup", "proc/self/mountinfo", "cg/cpu.max"};

static const char *path_of(const char *name)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/%s", root, name);
    return path;
}

static void remove_root(void)
{
    for (size_t i = COUNT_OF(FOLDERS); i-- > 0;)
        remove(path_of(FOLDERS[i]));
    remove(root);
}

static void make_root(void)
{
    if (!mkdtemp(root))
        abort();
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++)
        mkdir(path_of(FOLDERS[i]), 0700);
    atexit(remove_root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_root;
    if (!has_root)
        make_root();
    has_root = true;
    struct span rest = {(const char *)data, size};
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        const struct span text = span_cut(&rest, '|');
        FILE *file = fopen(path_of(FILES[i]), "w");
        assert(file);
        if (text.len)
            fwrite(text.ptr, 1, text.len, file);
        fclose(file);
    }
    assert(processors_quota(root) >= 1);
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        remove(path_of(FILES[i]));
    return 0;
}
