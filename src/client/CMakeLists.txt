weir_module(client USES http limiter llm routes LIBRARIES ${CMAKE_DL_LIBS})
# The program takes only libcurl's headers: see libcurl.h.
pkg_check_modules(libcurl REQUIRED IMPORTED_TARGET libcurl)
target_include_directories(weir_client SYSTEM PUBLIC ${libcurl_INCLUDE_DIRS})

# libweir-client.so. Only what <weir/client.h> declares is visible: libweir's parts stay hidden inside.
get_target_property(sources weir_client SOURCES)
add_library(weir_client_shared SHARED ${sources})
target_include_directories(weir_client_shared PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(weir_client_shared PRIVATE WEIR_LINKS_LIBCURL)
target_link_libraries(weir_client_shared PRIVATE weir_http weir_limiter weir_llm weir_routes PkgConfig::libcurl)
target_link_options(weir_client_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
set_target_properties(weir_client_shared PROPERTIES OUTPUT_NAME weir-client VERSION ${PROJECT_VERSION} SOVERSION 0
                                                    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
