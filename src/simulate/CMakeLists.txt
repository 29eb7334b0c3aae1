weir_module(simulate USES base config gateway http keys limiter policy routes usage PACKAGES zlib)
