/* Overwrites secrets with asterisks, in the text that callers choose and usage keeps. */
#pragma once

#include "policy/needle.h"

struct keyring;

enum { REDACT_SHORTEST_TOKEN = 20 };

/* For one thread at a time. All zeroes but for the first two fields is a fresh one. */
struct redactor {
    const struct keyring *keyring; /* NULL for no issued keys */
    uint64_t seed;
    uint64_t clean[1024]; /* hashes of recent texts that held no secret */
};

/* Hides each JWT and each issued key, also percent-encoded; one under 6 bytes only as a whole word. Accepts
 * NULL for no keys. */
void redact_keys(const struct keyring *keyring, char *text, size_t len);

/* The same, and also hides whatever looks like a random token. Returns a hash of the result. */
uint64_t redact_text(struct redactor *redactor, char *text, size_t len);

/* Hides a credential that the request presented. One under 6 bytes is hidden only as a whole word. */
void redact_presented(struct needle credential, char *text, size_t len);

/* Hides the last word of text that was cut short, since a part of a secret cannot be recognised. */
void redact_cut_word(char *text, size_t len);

/* Whether redact_keys or redact_presented would change `text`. Also yes if it is too long to search. */
bool redact_would_hide(const struct keyring *keyring, const struct needle *presented, size_t count,
                       struct span text);
