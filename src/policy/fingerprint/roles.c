/* A name is folded and put between dashes, and the lists here are searched for in that. So "user" is in
 * X-UserId and in X_User, while "-sub-" is only ever a whole word, and "^-if-" only ever the first. */
#include "policy/fingerprint/roles.h"

#include "base/macros.h"

enum { NAME_MOST = 128 }; /* the rest of a longer name is not looked at */

#define SIGNATURES "signature -sig- -sign- hmac -mac- nonce "
#define BESIDE_SIGNATURES "timestamp -ts- expires amz-date goog-date signedheaders body-hash "
#define CSRF_TOKENS "csrf xsrf verificationtoken antiforgery "

/* The first that fits decides. */
static const struct {
    enum role role;
    const char *words;
} roles[] = {
    {ROLE_ACTOR, "username user-id tenant-id account-id key-id keyid hmac-access-key"},
    {ROLE_REGENERATED, SIGNATURES BESIDE_SIGNATURES CSRF_TOKENS
     "-date- -time- timeout deadline retry retries attempt request-id requestid trace correlation baggage "
     "idempoten dpop captcha turnstile postman-token -ip- -sec-fetch- -sec-ch-"},
    {ROLE_ORDINARY, "user-agent useragent"},
    {ROLE_OPERATION, "-method- soapaction amz-target"},
    {ROLE_SECRET, "auth- authoriz authentic token secret passw credential sess -sid- jwt bearer assertion "
                  "oidc ticket core-cookies "
                  "-key- apikey accesskey appkey cert logged-in identity"},
    {ROLE_ACTOR, "user author cookie tenant account -org- orgid organi customer merchant behalf imperson "
                 "-act- acting actor "
                 "-as- sudo principal subject -sub- -uid- login email member role group scope permission "
                 "workspace project team company business shop store seller vendor partner realm namespace "
                 "owner consumer caller client-id clientid client-dn client-name requester requested-by "
                 "delegat -site-id- profile employee operator -admin- database schema environment"},
    {ROLE_REGENERATED,
     "-request- requested-with -req- span invocation transaction interaction activity operation message "
     "event -call- delivery unique -log- flow -job- -task- -run- -b3- datadog "
     "newrelic instana telemetry -cf- vercel envoy azure -via- cdn-loop expect "
     "execution -txn- -tx- -op- -msg- -rpc- -try- debug priority digest md5 sha256 checksum "
     "goog-api-client -amzn- cloudfront fastly -fly- varnish akamai appengine -arr- -timer- -counter- -seq- "
     "sequence -sent- random elapsed early-data ^-forwarded- forwarded-for forwarded-host forwarded-proto "
     "forwarded-port forwarded-scheme forwarded-server"},
    {ROLE_ACTOR, "-id-"},
    {ROLE_ORDINARY, "^-accept- ^-content- ^-host- ^-origin- ^-referer- ^-cache-control- ^-pragma- ^-if- "
                    "^-prefer- ^-range- ^-sec- ^-dnt- ^-te- ^-trailer- ^-transfer-encoding- ^-max-forwards- "
                    "^-upgrade- ^-save-data- ^-downlink- ^-rtt- ^-ect- ^-grpc-accept- ^-grpc-encoding- "
                    "^-connect- -stainless- -sdk- -version- -scheme- -proto- -port-"},
};

/* Those of analytics, advertising, bot filters and load balancers. */
static const char CHANGING_COOKIES[] = CSRF_TOKENS
    "^--ga- ^--gid- ^--gat- ^--gcl- ^---gads- ^---utm ^--fbp- ^--fbc- ^--uetsid- ^--uetvid- ^--hjsession "
    "^--clck- ^--clsk- ^--pk- ^--dd-s- ^---hs ^-ajs- ^-amp- ^-optanon ^---cf- ^-cf-clearance- ^--cfuvid- "
    "^-awsalb ^-ak-bmsc- ^-bm-s ^--abck- ^-datadome-";

static bool has_word(struct span name, const char *list)
{
    char folded[NAME_MOST + 3] = "^-";
    size_t len = 2;
    for (size_t at = 0; at < MIN(name.len, NAME_MOST); at++)
        folded[len++] = name_fold(name.ptr[at]);
    folded[len++] = '-';
    bool occurs[UINT8_MAX + 1] = {false};
    for (size_t at = 0; at < len; at++)
        occurs[(uint8_t)folded[at]] = true;
    for (struct span words = span_of(list); words.len;) {
        const struct span word = span_cut(&words, ' ');
        /* Every word has three characters or more, and most have one that the name lacks. */
        const bool may_occur = occurs[(uint8_t)word.ptr[1]] && occurs[(uint8_t)word.ptr[2]];
        if (may_occur && memmem(folded, len, word.ptr, word.len))
            return true;
    }
    return false;
}

enum role role_of_name(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (has_word(name, roles[i].words))
            return roles[i].role;
    return ROLE_UNKNOWN;
}

enum role role_of_cookie(struct span name)
{
    /* Frameworks put the application's name, whatever it is, before "_session". */
    if (has_word(name, "-session-") ? span_equal(name, SPAN("ai_session")) : has_word(name, CHANGING_COOKIES))
        return ROLE_REGENERATED;
    if (has_word(name, "consent notice banner")) /* as in cookie_consent */
        return ROLE_UNKNOWN;
    const enum role role = role_of_name(name);
    return role == ROLE_SECRET || role == ROLE_ACTOR ? role : ROLE_UNKNOWN;
}

bool name_is_signature(struct span name)
{
    return has_word(name, SIGNATURES);
}

bool name_goes_with_signature(struct span name)
{
    return has_word(name, SIGNATURES BESIDE_SIGNATURES);
}
