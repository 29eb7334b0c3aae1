weir_module(routes USES base config http PACKAGES zlib)
