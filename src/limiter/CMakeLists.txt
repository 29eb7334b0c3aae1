weir_module(limiter USES base)

# libweir.so: the same sources, less what only the stores use, and with nothing to link but the C library.
get_target_property(sources weir_limiter SOURCES)
list(FILTER sources EXCLUDE REGEX "/(codec|snapshot)\\.c$")
add_library(weir_shared SHARED ${sources} ../base/clock.c ../base/lock.c)
target_include_directories(weir_shared PRIVATE ${PROJECT_SOURCE_DIR}/src ${libxxhash_INCLUDE_DIRS}
                                       PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(weir_shared PRIVATE Threads::Threads)
set_target_properties(weir_shared PROPERTIES OUTPUT_NAME weir VERSION ${PROJECT_VERSION} SOVERSION 0
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
