# Embeds harness/analyzer/report/assets/ and Vega's JavaScript in the `report` target.
set(assets_folder "${PROJECT_SOURCE_DIR}/harness/analyzer/report/assets")
set(vega "${CMAKE_CURRENT_BINARY_DIR}/vega.js")

find_program(LOCKSTEP_PYTHON python3 DOC "A Python with vl-convert-python, for the report's charts")
execute_process(
  COMMAND "${LOCKSTEP_PYTHON}" -c "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"
  OUTPUT_VARIABLE bundle RESULT_VARIABLE no_bundle ERROR_QUIET)
if(no_bundle)
  message(WARNING "Reports will have tables but no charts. For charts, `pip install vl-convert-python` and configure again.")
endif()
file(WRITE "${vega}.new" "${bundle}")
file(COPY_FILE "${vega}.new" "${vega}" ONLY_IF_DIFFERENT)

file(GLOB_RECURSE asset_files CONFIGURE_DEPENDS "${assets_folder}/*")
file(GLOB page_modules CONFIGURE_DEPENDS "${assets_folder}/page/*.js")
set(page_script "${CMAKE_CURRENT_BINARY_DIR}/page.js")
add_custom_command(OUTPUT "${page_script}" DEPENDS ${page_modules} WORKING_DIRECTORY "${assets_folder}/page"
  COMMAND "${ESBUILD}" main.js --bundle --format=esm --charset=utf8 --log-level=warning "--outfile=${page_script}" VERBATIM)
list(FILTER asset_files EXCLUDE REGEX "__pycache__|\\.js$")
list(APPEND asset_files "${page_script}")
set(includes "")
set(entries "")
foreach(path IN LISTS asset_files vega)
  get_filename_component(name "${path}" NAME)
  string(MAKE_C_IDENTIFIER "asset_${name}" symbol)
  string(APPEND includes
    "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${path}\"\n.byte 0\n.popsection)\");\n"
    "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${symbol}[];\n")
  string(APPEND entries "  if (name == \"${name}\") return ${symbol};\n")
endforeach()
set(assets_source "${CMAKE_CURRENT_BINARY_DIR}/assets.cpp")
configure_file("${PROJECT_SOURCE_DIR}/harness/analyzer/report/assets.cpp.in" "${assets_source}" @ONLY)
set_source_files_properties("${assets_source}" PROPERTIES OBJECT_DEPENDS "${asset_files};${vega}" SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(report PRIVATE "${assets_source}")
