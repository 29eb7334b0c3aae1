weir_module(policy USES base client config http limiter PACKAGES zlib)
