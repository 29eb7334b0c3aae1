#include <sys/stat.h>

#include "base/processors.h"
#include "folder.h"

#define OTHER_MOUNT "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define V2_MOUNT "30 22 0:26 / /cg rw,nosuid shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate\n"

static void put(const char *root, const char *name, const char *text)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void describe(const char *root, const char *groups, const char *mounts)
{
    put(root, "proc/self/cgroup", groups);
    put(root, "proc/self/mountinfo", mounts);
}

static void a_quota_is_rounded_up_and_a_bad_one_is_none(void **state)
{
    static const struct {
        const char *text;
        uint32_t processors;
    } cases[] = {{"1000 100000\n", 1},         {"100000 100000\n", 1},
                 {"100001 100000\n", 2},       {"400000 50000\n", 8},
                 {"max 100000\n", UINT32_MAX}, {"100000 0\n", UINT32_MAX},
                 {"100000\n", UINT32_MAX},     {"18446744073709551615 1\n", UINT32_MAX}};
    assert_int_equal(processors_quota(*state), UINT32_MAX);
    describe(*state, "0::/\n", OTHER_MOUNT V2_MOUNT);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put(*state, "cg/cpu.max", cases[i].text);
        assert_int_equal(processors_quota(*state), cases[i].processors);
    }
}

static void the_tightest_of_nested_groups_counts(void **state)
{
    describe(*state, "0::/pods/pod:1/app\n", V2_MOUNT);
    put(*state, "cg/pods/cpu.max", "800000 100000\n");
    put(*state, "cg/pods/other/cpu.max", "100000 100000\n");
    put(*state, "cg/pods/pod:1/cpu.max", "300000 100000\n");
    put(*state, "cg/pods/pod:1/app/cpu.max", "max 100000\n");
    assert_int_equal(processors_quota(*state), 3);
    put(*state, "cg/pods/pod:1/app/cpu.max", "200000 100000\n");
    assert_int_equal(processors_quota(*state), 2);
}

static void version_1_is_found_beside_version_2(void **state)
{
    describe(*state, "5:cpuset:/set\n4:cpuacct,cpu:/a/b\n0::/set\n",
             V2_MOUNT "31 22 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n"
                      "32 22 0:28 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put(*state, "cpu/a/b/cpu.cfs_quota_us", "-1\n");
    put(*state, "cpu/a/b/cpu.cfs_period_us", "100000\n");
    assert_int_equal(processors_quota(*state), UINT32_MAX);
    put(*state, "cpu/a/cpu.cfs_quota_us", "250000\n");
    put(*state, "cpu/a/cpu.cfs_period_us", "100000\n");
    assert_int_equal(processors_quota(*state), 3);
}

static void a_container_may_have_only_its_own_group_mounted(void **state)
{
    const char *mount = "32 22 0:28 /box\\134x2d1 /my\\040cpu ro - cgroup cgroup rw,cpu\n";
    put(*state, "my cpu/cpu.cfs_quota_us", "400000\n");
    put(*state, "my cpu/cpu.cfs_period_us", "100000\n");
    put(*state, "my cpu/job/cpu.cfs_quota_us", "200000\n");
    put(*state, "my cpu/job/cpu.cfs_period_us", "100000\n");
    describe(*state, "1:cpu:/box\\x2d1\n", mount);
    assert_int_equal(processors_quota(*state), 4);
    describe(*state, "1:cpu:/box\\x2d1/job\n", mount);
    assert_int_equal(processors_quota(*state), 2);
    describe(*state, "1:cpu:/box\\x2d12\n", mount);
    assert_int_equal(processors_quota(*state), UINT32_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_quota_is_rounded_up_and_a_bad_one_is_none),
        FOLDER_TEST(the_tightest_of_nested_groups_counts),
        FOLDER_TEST(version_1_is_found_beside_version_2),
        FOLDER_TEST(a_container_may_have_only_its_own_group_mounted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
