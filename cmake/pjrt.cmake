# The back end for PJRT plugins, and the program that probes one. PJRT's header comes from the
# package of OpenXLA's CPU plugin. Nothing of that is linked, so it is not needed at run time.
# `make venv` leaves a copy in .pjrt, for a machine that lacks both the package and a network.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; \
print(m.distribution('xla-cpu-pjrt').locate_file('xla_plugins/xla_cpu_pjrt'), end='')"
  OUTPUT_VARIABLE xla_cpu_folder ERROR_QUIET)
find_path(PJRT_INCLUDE_DIR pjrt_c_api.h HINTS ${xla_cpu_folder}/include ${PROJECT_SOURCE_DIR}/.pjrt
  NO_DEFAULT_PATH)
if(NOT PJRT_INCLUDE_DIR)
  message(FATAL_ERROR "Tarry is built against pjrt_c_api.h. Install xla-cpu-pjrt for "
    "${Python_EXECUTABLE}, or put the header in ${PROJECT_SOURCE_DIR}/.pjrt.")
endif()
add_library(tarry_pjrt_api INTERFACE)
target_include_directories(tarry_pjrt_api SYSTEM INTERFACE ${PJRT_INCLUDE_DIR})

file(GLOB_RECURSE pjrt_sources CONFIGURE_DEPENDS src/backends/pjrt/*.cpp)
list(FILTER pjrt_sources EXCLUDE REGEX "/probe\\.cpp$")
add_library(tarry_pjrt STATIC ${pjrt_sources})
target_link_libraries(tarry_pjrt PUBLIC tarry_engine PRIVATE tarry_pjrt_api)
# The API's structs are meant to be zero wherever a caller has nothing to say.
target_compile_options(tarry_pjrt PRIVATE -Wno-missing-field-initializers)

add_executable(pjrt-probe src/backends/pjrt/probe.cpp)
target_link_libraries(pjrt-probe PRIVATE tarry_pjrt tarry_pjrt_api)
target_link_options(pjrt-probe PRIVATE "LINKER:--as-needed")
