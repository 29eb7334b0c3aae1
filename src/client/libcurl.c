#include "client/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>

#include "client/spare_blocks.h"

#define SONAME "libcurl.so.4"

struct libcurl libcurl;
static struct error failure;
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

static void load(void)
{
    if (!find_functions())
        error_format(&failure, "cannot load " SONAME "; install libcurl (%s)", dlerror());
    else if (start() != CURLE_OK)
        error_format(&failure, "libcurl could not start");
}

bool libcurl_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (*failure.text)
        return error_set(error, "%s", failure.text);
    return true;
}
