find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Every module together, for the program and the tests.
add_library(weir_all INTERFACE)

set(WEIR_EMBED ${CMAKE_CURRENT_LIST_DIR}/embed.cmake)
file(GLOB WEIR_LUA_MODULES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*/redis/lib/*.lua)

# weir_module(NAME [USES module...] [PACKAGES pkg-config-name...] [LIBRARIES library...] [SOURCES generated-file...])
# Builds the C files below the current folder, but for main.c, as the static library weir_NAME.
# It embeds the Lua scripts in redis/, with the modules that they require from any redis/lib/.
function(weir_module name)
  cmake_parse_arguments(ARG "" "" "USES;PACKAGES;LIBRARIES;SOURCES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  file(GLOB scripts CONFIGURE_DEPENDS redis/*.lua)
  if(scripts)
    set(embedded ${CMAKE_CURRENT_BINARY_DIR}/lua.c)
    add_custom_command(
      OUTPUT ${embedded}
      COMMAND ${CMAKE_COMMAND} "-DSCRIPTS=${scripts}" -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${embedded}
              -P ${WEIR_EMBED}
      DEPENDS ${scripts} ${WEIR_LUA_MODULES} ${WEIR_EMBED}
      COMMENT "Embedding the Lua scripts of ${name}"
      VERBATIM)
    list(APPEND sources ${embedded})
  endif()
  add_library(weir_${name} STATIC ${sources} ${ARG_SOURCES})
  target_include_directories(weir_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARG_USES PREPEND weir_)
  target_link_libraries(weir_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES} Threads::Threads)
  foreach(package ${ARG_PACKAGES})
    pkg_check_modules(${package} REQUIRED IMPORTED_TARGET GLOBAL ${package})
    target_link_libraries(weir_${name} PUBLIC PkgConfig::${package})
  endforeach()
  target_link_libraries(weir_all INTERFACE weir_${name})
endfunction()
