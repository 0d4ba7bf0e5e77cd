# Adds Tarry's own back end to the engine.
include(cmake/llvm.cmake)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp)
list(FILTER cpu_sources EXCLUDE REGEX "/simd/")
target_sources(tarry_engine PRIVATE ${cpu_sources})
find_library(HWLOC_LIBRARY hwloc HINTS $ENV{CONDA_PREFIX}/lib)
find_path(HWLOC_INCLUDE_DIR hwloc.h HINTS $ENV{CONDA_PREFIX}/include)
if(NOT HWLOC_LIBRARY OR NOT HWLOC_INCLUDE_DIR)
  message(FATAL_ERROR "Tarry needs hwloc: Debian's libhwloc-dev, or conda-forge's libhwloc.")
endif()
set_property(SOURCE src/backends/cpu/machine/topology.cpp
  PROPERTY COMPILE_OPTIONS -idirafter${HWLOC_INCLUDE_DIR})
target_link_libraries(tarry_engine PRIVATE tarry_llvm ${HWLOC_LIBRARY})
set_property(SOURCE src/backends/cpu/codegen/jit.cpp
  PROPERTY COMPILE_DEFINITIONS TARRY_VERSION="${PROJECT_VERSION}")
set_property(SOURCE src/backends/cpu/exec/partials.cpp src/backends/cpu/conv/convolution.cpp
  src/backends/cpu/conv/depthwise.cpp src/backends/cpu/conv/winograd.cpp
  src/backends/cpu/gemm/thin.cpp src/backends/cpu/segments/scan.cpp PROPERTY COMPILE_OPTIONS -O3)

function(add_simd_kernels table)
  add_library(simd_${table} OBJECT src/backends/cpu/simd/table.cpp
    src/backends/cpu/simd/quantized_table.cpp)
  target_include_directories(simd_${table} PRIVATE src)
  target_compile_definitions(simd_${table} PRIVATE TARRY_SIMD=k${table}
    TARRY_QUANTIZED=kQuantized${table})
  # GCC 12 warns about the deliberately undefined vectors in its own intrinsics.
  target_compile_options(simd_${table} PRIVATE -ffp-contract=fast -Wno-uninitialized
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> ${ARGN})
  target_sources(tarry_engine PRIVATE $<TARGET_OBJECTS:simd_${table}>)
endfunction()
add_simd_kernels(Baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_simd_kernels(Avx2 -march=x86-64-v3)
  add_simd_kernels(Avx512 -march=x86-64-v4)
endif()
