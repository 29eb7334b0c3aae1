/* Whom a person names to ban or lift: on a command line, in the API, or in a blocklist's file. */
#pragma once

#include "base/buf.h"
#include "base/ip.h"

#define BAN_NETWORK_PREFIX "ip:"

enum { BAN_SUBJECT_MOST = 1000 }; /* bytes */

/* All zeroes is an empty one. */
struct ban_subjects {
    struct buf text;   /* a line for each, spelled as lists of bans show it: KIND:VALUE */
    struct buf sorted; /* of struct span, after ban_subjects_sort */
};

void ban_subjects_fini(struct ban_subjects *subjects);

/* Takes KIND:VALUE, or a network, an address or a key's id alone. An error never quotes `name`, which may be
 * a secret that was given by mistake. */
bool ban_subjects_add(struct ban_subjects *subjects, struct span name, struct error *error);

/* For lifting, where a name needs no kind. */
void ban_subjects_add_as_written(struct ban_subjects *subjects, struct span name);

/* Takes a subject from each line. A comment starts with # or ; and an address may be followed by a score. An
 * error starts with the line's number. */
bool ban_subjects_read(struct ban_subjects *subjects, struct span file, struct error *error);

/* Returns them in the order of a list, without repeats, until the next is added. NULL without memory. */
const struct span *ban_subjects_sort(struct ban_subjects *subjects, size_t *count);

/* False for a subject of another kind, or a combination such as "ip:192.0.2.1 key:k_...". */
bool ban_subject_network(struct span subject, struct cidr *network);
