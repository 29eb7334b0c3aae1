#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "keys/fields.h"
#include "keys/import.h"
#include "unit.h"

static struct config *config;
static struct error error;

TEST(every_way_of_saving_a_file_reads_the_same)
{
    static const char *const files[] = {
        "key,tier,account,name\nSECRET,production,acme,Zo\xc3\xab's; CI\n",
        "\xef\xbb\xbfkey,tier,account,name\r\nSECRET,production,acme,Zo\xc3\xab's; CI",
        "key,tier,account,name\rSECRET,production,acme,Zo\xc3\xab's; CI\r",
        "Name;KEY;Account;Tier\n\"Zo\xc3\xab's; CI\";SECRET;acme;production\n",
        "key\ttier\taccount\tname\t\nSECRET\tproduction\tacme\tZo\xc3\xab's; CI\t\n\t\t\t\t\n",
        "Keys, by tier\n\nkey,tier,account,name\n\nSECRET,production,acme,Zo\xc3\xab's; CI\n,,,\n",
        " key , tier,account,name\n\" SECRET\xc2\xa0\",production ,acme,Zo\xc3\xab's; CI\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct key_import *import = key_import_read("k.csv", span_of(files[i]), config, false, &error);
        if (!import)
            fail_msg("file %zu: %s", i, error.text);
        const struct key_batch batch = key_import_batch(import);
        const struct digest digest = digest_of(SPAN("SECRET"));
        struct key key;
        assert_int_equal(batch.count, 1);
        batch.fetch(batch.context, 0, &key);
        assert_true(digest_equal(&key.digest, &digest));
        assert_span_equal(key.tier, "production");
        assert_span_equal(key.account, "acme");
        assert_span_equal(key.name, "Zo\xc3\xab's; CI");
        key_import_free(import);
    }
}

TEST(a_mistake_names_its_line_and_quotes_no_value)
{
    static const char *const cases[][2] = {
        {"", "k.csv:1: there is no header row"},
        {"SECRET,starter\n", "k.csv:1: there is no header row"},
        {"key,SECRET\n", "k.csv:1: column 2 has a name that is not known"},
        {"key,name,Name\n", "k.csv:1: two columns are named name"},
        {"key,tier\r\na,\r\n\r\nstarter,SECRET\r\n",
         "k.csv:4: there is no such tier; use one of: starter, prod"},
        {"key,tier\n,starter\n", "k.csv:2: the key is empty"},
        {"key,tier\nSECRET\n", "k.csv:2: the row ends after 1 of the header's 2 columns"},
        {"key,name\nSECRET,Acme, Inc\n", "k.csv:2: column 3 has a value but no name"},
        {"key\nBearer SECRET\n", "k.csv:2: the key has a blank or a character outside ASCII at position 7"},
        {"key\nSECRET\nkey\n", "k.csv:3: this is a second header row"},
        {"key\n1.23457E+15\n", "k.csv:2: a spreadsheet has rounded the key"},
        {"```csv\nkey\nSECRET\n```\n", "k.csv:4: the key starts as a formula"},
        {"key\n'SECRET\n", "k.csv:2: the key starts as a formula"},
        {"key,name\na,b\nSECRET,\"open\nc,d\n", "k.csv:3: a quote is out of place or never closed"},
        {"key,name\nSECRET,\"two\nlines\"\n", "k.csv:2: the name has a line break"},
        {"key,name\nSECRET,\xc2\x9b[2J\n", "k.csv:2: the name has a line break, tab or other control"},
        {"key,account\nSECRET,Zo\xeb\n", "k.csv:2: the account is not UTF-8"},
        {"key,expires\na,SECRET\n", "k.csv:2: the expiry is not understood"},
        {"key,expires\na,03/04/2030\n", "k.csv:2: the expiry could have its day or its month first"},
        {"key,account\nSECRET,j***@example.com\n", "k.csv:2: the account is masked"},
        {"key,account\nSECRET,XXXXXX1234\n", "k.csv:2: the account is masked"},
        {"key\nSECRET_a*cd12345\nSECRET_****ab123\n", "k.csv:3: the key is masked"},
        {"key,account\nSECRET,1.23457E+15\n", "k.csv:2: a spreadsheet has rounded the account"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(key_import_read("k.csv", span_of(cases[i][0]), config, false, &error));
        assert_span_equal(span_take(span_of(error.text), strlen(cases[i][1])), cases[i][1]);
        assert_null(strstr(error.text, "SECRET"));
    }
}

static struct key_import *read_row(const char *key, const char *rest)
{
    char file[512];
    snprintf(file, sizeof file, "key,tier,account,name,expires\n%s,%s,%s,%s,%s\n", key, rest, rest, rest,
             rest);
    return key_import_read("k.csv", span_of(file), config, false, &error);
}

static struct key only_key(struct key_import *import)
{
    if (!import)
        fail_msg("%s", error.text);
    const struct key_batch batch = key_import_batch(import);
    struct key key;
    batch.fetch(batch.context, 0, &key);
    return key;
}

TEST(a_placeholder_is_never_a_value)
{
    static const char *const placeholders[] = {
        "NULL",    "null",   "\\N",     "(null)",    "[NULL]",
        "<nil>",   "None",   "NaN",     "nan",       "<NA>",
        "N/A",     "#N/A",   "#REF!",   "undefined", "-",
        "NOT_SET", "False",  "-nan",    "1.#QNAN",   "#BEZUG!",
        "--",      "\u2014", "(empty)", "''",        "00000000-0000-0000-0000-000000000000"};
    for (size_t i = 0; i < COUNT_OF(placeholders); i++) {
        assert_null(read_row(placeholders[i], ""));
        assert_non_null(strstr(error.text, "k.csv:2: the key is a placeholder"));

        struct key_import *import = read_row("SECRET", placeholders[i]);
        const struct key key = only_key(import);
        assert_span_equal(key.tier, "starter");
        assert_int_equal(key.account.len + key.name.len + key.expires_s, 0);
        key_import_free(import);
    }
}

TEST(a_mask_is_never_a_key)
{
    static const char *const masks[] = {"sk_live_****ab12",
                                        "sk-...ab12",
                                        "sk_live_\u2022\u2022\u2022\u2022ab12",
                                        "sk_live_xxxxab12",
                                        "skXXXXXXXXab12",
                                        "XXXX-XXXX-XXXX-1234",
                                        "########",
                                        "[REDACTED]",
                                        "[FILTERED]",
                                        "sk_REDACTED",
                                        "$2b$12$R9h/cIPz0gi.URNNX3kh2O",
                                        "FALSE",
                                        "0",
                                        "YOUR_API_KEY",
                                        "${API_KEY}",
                                        "b'abc123'",
                                        "sk_live_*ab12",
                                        "ab12xxxxcd34",
                                        "sk_live_xxxxab12cd34",
                                        "sk_live_[redacted]",
                                        "sk_live_undefined",
                                        "sk_live_______ab12",
                                        "AKIAXXXXXX1234",
                                        "a$b!********c&d9",
                                        "00000000",
                                        "0.0",
                                        "xxx",
                                        "[BLOB]",
                                        "$API_KEY"};
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        if (read_row(masks[i], "") || !(strstr(error.text, "is masked") || strstr(error.text, "placeholder")))
            fail_msg("%s: %s", masks[i], error.text);
}

TEST(values_that_resemble_placeholders_are_kept)
{
    struct key_import *import = key_import_read(
        "k.csv",
        SPAN("key,tier,account,name,expires\nnull_9xxxxT4*eC39,PRODUCTION,0,Nan,0000-00-00 00:00:00\n"),
        config, false, &error);
    const struct key key = only_key(import);
    assert_span_equal(key.tier, "production");
    assert_span_equal(key.account, "0");
    assert_span_equal(key.name, "Nan");
    assert_int_equal(key.expires_s, 0);
    key_import_free(import);
}

#define BASE_62 "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

TEST(random_keys_are_not_taken_for_masks)
{
    static const char *const alphabets[] = {BASE_62 "-_", BASE_62 "+/", BASE_62 "-._~", BASE_62 "!@#$%^&*",
                                            "abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*(-_=+)"};
    unsigned short seed[3] = {1};
    for (size_t i = 0; i < COUNT_OF(alphabets); i++) {
        struct buf file = {0};
        buf_add(&file, SPAN("key\n"));
        for (size_t at = 1; at <= 20000 * 24; at++) {
            buf_add_char(&file, alphabets[i][(size_t)nrand48(seed) % strlen(alphabets[i])]);
            if (at % 24 == 0)
                buf_add_char(&file, '\n');
        }
        struct key_import *import = key_import_read("k.csv", buf_span(&file), config, false, &error);
        assert_int_equal(only_key(import).imported_len, 24);
        key_import_free(import);
        buf_fini(&file);
    }
}

TEST(the_row_numbers_of_pandas_and_r_are_ignored)
{
    struct key_import *import =
        key_import_read("k.csv", SPAN(",key,account,expires\n0,SECRET,acme,0.0\n"), config, false, &error);
    assert_span_equal(only_key(import).account, "acme");
    key_import_free(import);
}

TEST(an_expiry_is_a_duration_a_date_or_a_time)
{
    static const struct {
        const char *text;
        uint64_t unix_s;
    } good[] = {
        {"never", 0},
        {"1h", 4601},
        {"2030-01-01", 1893456000},
        {"2030-01-01T00:00:05Z", 1893456005},
        {"2030-01-01 02:00:00.25+02:00", 1893456000},
        {"2030-01-01 00:00:05", 1893456005},
        {"2030-01-01T00:01", 1893456060},
        {"2030-01-01 00:00:05 UTC", 1893456005},
        {"2030-01-01 00:00:05.123456+00", 1893456005},
        {"2030-01-01 00:00:05 +0000 UTC", 1893456005},
        {"2030/01/02", 1893542400},
        {"02.01.2030 00:01", 1893542460},
        {"13/01/2030", 1894492800},
        {"1/13/2030 1:00:00 PM", 1894539600},
        {"1/1/2030", 1893456000},
        {"2 Jan 2030", 1893542400},
        {"January 2, 2030", 1893542400},
        {"Wed, 02 Jan 2030 00:00:05 GMT", 1893542405},
        {"1893456005", 1893456005},
        {"1893456005.0", 1893456005},
        {"1893456005123", 1893456005},
        {"9999-12-31", 0},
        {"9999-12-31 23:59:59.9999999", 0},
        {"253402300799", 0},
        {"infinity", 0},
    };
    static const char *const bad[] = {"",
                                      "90",
                                      "0s",
                                      "01/02/2030",
                                      "2030-02-30",
                                      "30-01-01",
                                      "47484",
                                      "2030-01-01 00:00:00 EST",
                                      "13/01/30",
                                      "20300304100000",
                                      "203003041000",
                                      "638000000000000000"};
    uint64_t expires_s;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(key_parse_expiry(span_of(good[i].text), 1000 * NS_PER_S + 1, &expires_s, &error));
        assert_int_equal(expires_s, good[i].unix_s);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        if (key_parse_expiry(span_of(bad[i]), 0, &expires_s, &error))
            fail_msg("accepted \"%s\"", bad[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_saving_a_file_reads_the_same),
        cmocka_unit_test(a_mistake_names_its_line_and_quotes_no_value),
        cmocka_unit_test(a_placeholder_is_never_a_value),
        cmocka_unit_test(a_mask_is_never_a_key),
        cmocka_unit_test(values_that_resemble_placeholders_are_kept),
        cmocka_unit_test(random_keys_are_not_taken_for_masks),
        cmocka_unit_test(the_row_numbers_of_pandas_and_r_are_ignored),
        cmocka_unit_test(an_expiry_is_a_duration_a_date_or_a_time),
    };
    config = config_load(&(struct config_source){0}, &error);
    assert_non_null(config);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    config_free(config);
    return failures;
}
