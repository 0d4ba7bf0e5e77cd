# The driver runs the engine's own tests of graphs on a plugin. It has nothing of PyTorch in it.
add_executable(pjrt-driver driver.cpp untranslated_test.cpp ../cpp/library_test.cpp
  ../cpp/loop_test.cpp ../cpp/primitives_test.cpp ../cpp/program_test.cpp ../cpp/random_graph.cpp
  ../cpp/sort_test.cpp ../cpp/support.cpp)
target_include_directories(pjrt-driver PRIVATE ../cpp)
target_compile_options(pjrt-driver PRIVATE -O0)
target_link_libraries(pjrt-driver PRIVATE tarry_pjrt GTest::gtest)
link_whole_engine(pjrt-driver)

add_library(pjrt-fake MODULE fake_plugin.cpp)
target_compile_options(pjrt-fake PRIVATE -O0 -Wno-missing-field-initializers)
target_link_libraries(pjrt-fake PRIVATE tarry_pjrt_api ${CMAKE_DL_LIBS})
set_target_properties(pjrt-driver pjrt-fake PROPERTIES PREFIX ""
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
