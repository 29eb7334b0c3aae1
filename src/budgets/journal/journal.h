/* Budgets on disk. The files are data_dir/budgets.N, loaded in order of N, and only ever appended to.
 *
 * Each run of the gateway, and each compaction, starts the next file. Changes go there at once, and between
 * them a copy of the whole table, a few parts at a time. When the copy is complete and flushed, the older
 * files are removed. So the files together always hold everything, and nothing waits for a compaction. */
#pragma once

#include <weir/limiter.h>

#include "base/buf.h"
#include "base/error.h"

struct folder {
    char *path;
    int fd;
};

/* Close it even if this fails. */
bool folder_open(struct folder *folder, const char *path, struct error *error);
void folder_close(struct folder *folder);

enum { JOURNAL_NAME_SIZE = 64 };

void journal_file_name(char name[JOURNAL_NAME_SIZE], uint64_t number);

/* Puts the files' numbers in `numbers`, as uint64_t in rising order. */
bool journal_list(const struct folder *folder, struct buf *numbers, struct error *error);

enum journal_purpose {
    JOURNAL_TO_SERVE,    /* logs damage, and gives a damaged file a second name so that it is never lost */
    JOURNAL_TO_READ,     /* changes nothing, and is safe beside a running gateway */
    JOURNAL_TO_READ_BANS /* the same, and keeps only bans */
};

/* A new limiter with whatever can be read. NULL only if the folder cannot be listed, or without memory. */
struct weir_limiter *journal_load(const struct folder *folder, enum journal_purpose purpose,
                                  struct error *error);

/* Into how many slices to divide the subjects, so that each takes a bounded amount of memory. */
size_t journal_slices(const struct folder *folder);

/* As JOURNAL_TO_READ, for one of those. It also fails if a file cannot be read, and warns of damage. */
struct weir_limiter *journal_load_slice(const struct folder *folder, size_t slice, size_t slices,
                                        struct error *error);

/* Appends every subject to the journal of a folder that no gateway has used yet, and waits for the disk. */
bool journal_add(const char *data_dir, struct weir_limiter *limiter, struct error *error);

/* The wall time of the latest frame, or 0. */
uint64_t journal_last_written(const struct folder *folder);

struct journal;

/* Saves `limiter` from now on. Both arguments outlive the journal. Except for journal_save_subjects, one
 * thread at a time may use it. */
struct journal *journal_new(const struct folder *folder, struct weir_limiter *limiter, struct error *error);

/* Appends what has changed, and takes a step in any compaction. After a failure nothing is lost: the next
 * call goes on from the same byte. */
bool journal_save(struct journal *journal, struct error *error);

/* Appends these subjects now, so that the process may be killed once it returns. Any thread may call it. It
 * waits for the kernel and not for the disk. If it fails, journal_save reports that and saves them. */
void journal_save_subjects(struct journal *journal, const uint64_t *subjects, size_t count);

bool journal_is_compacting(const struct journal *journal);

/* Saves what has changed, and waits for the disk. */
bool journal_flush(struct journal *journal, struct error *error);

void journal_free(struct journal *journal);
