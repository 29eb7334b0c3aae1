#include <stdlib.h>

#include "base/ip_set.h"
#include "unit.h"

/* Few bits vary, so that networks often nest, touch and repeat. */
static struct ip random_ip(uint64_t *seed)
{
    struct ip ip = {0};
    const uint64_t bits = test_random(seed);
    if (bits & 1)
        ip.bytes[10] = ip.bytes[11] = 0xff;
    else
        ip.bytes[0] = bits >> 8 & 0x81, ip.bytes[7] = bits >> 16 & 0x03;
    ip.bytes[12] = bits >> 24 & 0xc1;
    ip.bytes[15] = bits >> 32 & 0x83;
    return ip;
}

static struct cidr random_network(uint64_t *seed)
{
    struct cidr network = {.first = random_ip(seed)};
    const unsigned least = ip_is_v4(&network.first) ? 96 : 0;
    network.bits = least + (unsigned)(test_random(seed) % (129 - least));
    for (unsigned bit = network.bits; bit < 128; bit++)
        network.first.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
    return network;
}

TEST(a_set_finds_every_network_that_holds_an_address_narrowest_first)
{
    uint64_t seed = 1;
    struct cidr networks[60];
    for (size_t round = 0; round < 1000; round++) {
        const size_t count = round % COUNT_OF(networks);
        for (size_t at = 0; at < count; at++)
            networks[at] = random_network(&seed);
        void *memory = malloc(ip_set_size(count));
        const struct ip_set *set = ip_set_init(memory, networks, count);
        for (size_t probe = 0; probe < 50; probe++) {
            const struct ip ip = random_ip(&seed);
            size_t holders = 0;
            for (size_t at = 0; at < count; at++)
                holders += cidr_contains(&networks[at], 1, &ip);
            unsigned bits = 128;
            for (const struct ip_set_entry *entry = ip_set_find(set, &ip); entry; entry = entry->enclosing) {
                assert_true(cidr_contains(&networks[entry->position], 1, &ip));
                assert_in_range(entry->network.bits, 0, bits);
                bits = entry->network.bits;
                holders--;
            }
            assert_int_equal(holders, 0);
        }
        free(memory);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_set_finds_every_network_that_holds_an_address_narrowest_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
