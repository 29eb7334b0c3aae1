weir_module(capacity USES base)
