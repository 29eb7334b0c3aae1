find_file(WEIR_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js DOC "chart.min.js of Chart.js 3.9")
if(NOT EXISTS "${WEIR_CHART_JS}")
  message(FATAL_ERROR "The dashboard needs Chart.js 3.9: install libjs-chart.js, or pass "
                      "-DWEIR_CHART_JS=/path/to/chart.min.js")
endif()

set(web ${PROJECT_SOURCE_DIR}/web)
file(GLOB_RECURSE pages CONFIGURE_DEPENDS RELATIVE ${web} ${web}/*.css ${web}/*.html ${web}/*.js ${web}/*.svg)
list(TRANSFORM pages PREPEND / OUTPUT_VARIABLE paths)
list(TRANSFORM pages PREPEND ${web}/ OUTPUT_VARIABLE files)
list(APPEND paths /chart.js /openapi.json)
list(APPEND files ${WEIR_CHART_JS} ${CMAKE_CURRENT_SOURCE_DIR}/openapi.json)

set(assets ${CMAKE_CURRENT_BINARY_DIR}/assets.c)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
add_custom_command(
  OUTPUT ${assets}
  COMMAND ${CMAKE_COMMAND} "-DPATHS=${paths}" "-DFILES=${files}" -DOUTPUT=${assets}
          -DTEMPLATE=${CMAKE_CURRENT_SOURCE_DIR}/assets.c.in -P ${embed}
  DEPENDS ${files} ${embed} assets.c.in
  COMMENT "Embedding the dashboard"
  VERBATIM)

weir_module(admin USES base limiter capacity config http policy proxy store usage SOURCES ${assets})
