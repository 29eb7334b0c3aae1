option(WEIR_TESTS "Build the unit tests" OFF)
option(WEIR_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(WEIR_WERROR "Treat warnings as errors" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions stay on: they guard our own mistakes, and cost nothing measurable.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g -fno-plt")
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)

add_compile_definitions(_GNU_SOURCE WEIR_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla)
# The defences that distributions give a network server. Other builds have the sanitizers.
add_compile_options("$<$<CONFIG:Release>:-fstack-protector-strong;-fstack-clash-protection>"
                    "$<$<CONFIG:Release>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=2>")
add_link_options(LINKER:-z,relro,-z,now)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # GCC copies and clears short runs with "rep", which takes longer to start than the C library takes to finish.
  add_link_options($<$<CONFIG:Release>:-mstringop-strategy=libcall>)
  add_compile_options($<$<CONFIG:Release>:-mstringop-strategy=libcall>)
endif()
if(WEIR_WERROR)
  add_compile_options(-Werror)
endif()
if(WEIR_SANITIZE)
  add_compile_definitions(WEIR_CHECK_LOCKS)
  add_compile_options(-fsanitize=${WEIR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEIR_SANITIZE})
endif()
if(WEIR_FUZZ)
  # The stack's depth varies with its random address, so a run that counted it could not be repeated.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
  # Watching comparisons helps a fuzzer to explore. The tests only repeat inputs, and it would slow them all.
  if(WEIR_TESTS)
    add_compile_options(-fno-sanitize-coverage=trace-cmp,indirect-calls)
  endif()
endif()
