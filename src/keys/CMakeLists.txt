find_library(CSV_LIBRARY csv REQUIRED)
weir_module(keys USES base limiter config db LIBRARIES ${CSV_LIBRARY})
