#include "admin/token.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "config/config.h"
#include "config/token_strength.h"

enum { TOKEN_BYTES = 32, FILE_MOST = 4096 };

static bool create_file(const char *path, struct error *error)
{
    uint8_t secret[TOKEN_BYTES];
    char text[2 * TOKEN_BYTES + 1];
    if (!random_fill(secret, sizeof secret))
        return error_set(error, "cannot make an admin token: the system has no randomness to give");
    hex_format(text, secret, sizeof secret);
    return file_replace(path, span_of(text), error);
}

bool admin_token_load(const struct config *config, bool create, struct buf *token, struct error *error)
{
    if (config->admin_token) {
        buf_add(token, span_of(config->admin_token));
        return true;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/admin.token", config->data_dir);
    if (access(path, F_OK) != 0 && errno == ENOENT) {
        if (!create)
            return error_set(error, "%s does not exist; start the gateway once, or name its file with -c",
                             path);
        if (!create_file(path, error))
            return false;
    }
    struct buf file = {0};
    const bool read = file_read(path, FILE_MOST, &file, error);
    struct span line;
    const bool is_text = token_in_file(buf_span(&file), &line);
    buf_add(token, line);
    const bool is_weak = token_is_weak(line);
    buf_fini(&file);
    if (read && !is_text)
        return error_set(error, "%s " TOKEN_IS_NOT_TEXT, path);
    if (read && is_weak)
        return error_set(error, "%s is %s; delete it, and the gateway makes a new one", path,
                         line.len ? "easy to guess" : "empty");
    return read;
}
