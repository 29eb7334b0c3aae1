weir_module(http USES base)
