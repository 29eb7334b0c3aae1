weir_module(usage USES base config db keys policy statements PACKAGES jansson)
