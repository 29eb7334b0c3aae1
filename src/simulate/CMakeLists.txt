weir_module(simulate USES base config http keys limiter policy routes usage PACKAGES zlib)
