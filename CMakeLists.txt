cmake_minimum_required(VERSION 3.24)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tarry VERSION ${version} LANGUAGES C CXX)

option(TARRY_DEVELOP "Warnings as errors, the C++ tests, and the extension built in place" OFF)
option(TARRY_CPU "Tarry's own back end, which needs LLVM. Without it, Tarry only drives plugins" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # The interpreter must round each op. On x86-64, the baseline has no FMA to contract them into.
  add_compile_options(-ffp-contract=off)
endif()

if(TARRY_DEVELOP)
  include(cmake/develop.cmake)
endif()
include(cmake/ccache.cmake)
find_package(Threads REQUIRED)

# The engine knows nothing of PyTorch.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/support/*.cpp src/ir/*.cpp
  src/runtime/*.cpp src/diagnostics/*.cpp)
add_library(tarry_engine STATIC ${engine_sources})
target_include_directories(tarry_engine PUBLIC src)
target_link_libraries(tarry_engine PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(TARRY_CPU)
  include(cmake/cpu.cmake)
endif()

# The back ends' entries for library ops register themselves, and nothing refers to their objects.
# So a target that runs graphs must link all of the engine.
function(link_whole_engine target)
  set_property(TARGET ${target}
    PROPERTY LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,tarry_engine,tarry_pjrt")
endfunction()

# A cross-compiled build has no Python or PyTorch to ask.
if(NOT CMAKE_CROSSCOMPILING)
  include(cmake/extension.cmake)
endif()

if(TARRY_DEVELOP)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tarry_tests ${test_sources})
  target_compile_options(tarry_tests PRIVATE -O0) # their time is spent in the engine
  target_link_libraries(tarry_tests PRIVATE tarry_engine GTest::gtest_main)
  link_whole_engine(tarry_tests)
  # Only Clang can link these. Here they are compiled, so that they keep up with the engine.
  file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/fuzzers/*.cpp)
  add_library(tarry_fuzzers OBJECT ${fuzzer_sources})
  target_include_directories(tarry_fuzzers PRIVATE src)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(tests/pjrt)
  endif()
  if(TARRY_CPU)
    add_executable(fork_join benchmarks/fork_join.cpp)
    target_link_libraries(fork_join PRIVATE tarry_engine)
  endif()
endif()
