/* Keys as `weir key` prints them. */
#pragma once

#include <jansson.h>

#include "base/rfc3339.h"
#include "keys/key_store.h"

/* A field a line, from the key's JSON. */
void key_print_details(const json_t *key);

enum { KEY_LISTING_COLUMNS = 7 };

/* A key a line, in columns as wide as the pages so far have needed. All zeroes is an empty one. */
struct key_listing {
    bool json;             /* instead, an array that the caller closes */
    size_t count, printed; /* keys */
    uint64_t now_s;
    size_t widths[KEY_LISTING_COLUMNS];
    struct buf cells, lines;
    struct listed_date {
        uint64_t day;
        char text[RFC3339_SIZE];
    } created, expires; /* the latest, which the next key tends to share */
};

void key_listing_fini(struct key_listing *listing);

/* The visitor takes keys until the page is full. */
struct key_visitor key_listing_begin_page(struct key_listing *listing);
bool key_listing_print_page(struct key_listing *listing, struct error *error);
