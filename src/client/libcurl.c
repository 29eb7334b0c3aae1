#include "client/libcurl.h"

#include <dlfcn.h>

#include "base/lock.h"
#include "client/spare_blocks.h"

#define SONAME "libcurl.so.4"

struct libcurl libcurl;
static bool keeps_spare_blocks;

void libcurl_keep_spare_blocks(void)
{
    keeps_spare_blocks = true;
    spare_blocks_keep();
}

static CURLcode start(void)
{
    if (!keeps_spare_blocks)
        return libcurl.global_init(CURL_GLOBAL_DEFAULT);
    return libcurl.global_init_mem(CURL_GLOBAL_DEFAULT, spare_malloc, spare_free, spare_realloc, spare_strdup,
                                   spare_calloc);
}

static bool find_functions(void)
{
#ifdef WEIR_LINKS_LIBCURL
#define X(name) libcurl.name = curl_##name;
#else
    void *handle = dlopen(SONAME, RTLD_LAZY);
#define X(name)                                                                                              \
    if (!handle || !(libcurl.name = dlsym(handle, "curl_" #name)))                                           \
        return false;
#endif
    LIBCURL_FUNCTIONS(X)
#undef X
    return true;
}

static bool load(struct error *error)
{
    if (!find_functions())
        return error_set(error, "cannot load " SONAME "; install libcurl (%s)", dlerror());
    return start() == CURLE_OK || error_set(error, "libcurl could not start");
}

/* A failure may be for want of memory or of a descriptor, so the next call tries again. */
bool libcurl_load(struct error *error)
{
    static struct lock lock = LOCK_INIT(LOCK_LIBCURL);
    static bool loaded;
    lock_take(&lock);
    const bool usable = loaded = loaded || load(error);
    lock_release(&lock);
    return usable;
}
