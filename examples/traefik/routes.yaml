http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [weir-before, weir-ask, weir-after]
      service: api

  middlewares:
    weir-before:
      plugin:
        weir-headers: {step: before}
    # Any answer but 200 goes to the client as it is.
    weir-ask:
      forwardAuth:
        address: http://127.0.0.1:8082/forward-auth
        trustForwardHeader: false
        # Traefik removes these from the request, and copies them there from Weir's answer.
        authResponseHeadersRegex: (?i)^(x-weir-|x-ratelimit-|ratelimit)
    weir-after:
      plugin:
        weir-headers: {step: after}

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
