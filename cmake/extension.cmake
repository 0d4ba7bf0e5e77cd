# The extension module, and the back end that only it uses.
include(cmake/torch.cmake)
include(cmake/pjrt.cmake)

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS src/torch/*.cpp src/bindings/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${extension_sources})
target_link_libraries(_C PRIVATE tarry_pjrt tarry_torch)
link_whole_engine(_C)
# Exporting LLVM would clash with Triton's copy, or any other in the process.
target_link_options(_C PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map,--gc-sections,--as-needed")
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/../torch/lib")
set_property(SOURCE src/torch/device/profiler.cpp PROPERTY COMPILE_OPTIONS -isystem${kineto_folder})
set_property(SOURCE src/bindings/plugins.cpp PROPERTY COMPILE_DEFINITIONS TARRY_CPU=$<BOOL:${TARRY_CPU}>)
set_property(SOURCE src/torch/dispatch/autocast.cpp PROPERTY INCLUDE_DIRECTORIES ${autocast_folder})
# Importing Tarry reads this before it loads the extension.
set(stamp $<TARGET_FILE_DIR:_C>/torch_version.txt)
add_custom_command(TARGET _C POST_BUILD COMMAND ${CMAKE_COMMAND} -E echo ${torch_version} > ${stamp})
install(TARGETS _C pjrt-probe DESTINATION tarry)
install(FILES ${stamp} DESTINATION tarry)

if(TARRY_DEVELOP)
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${extension_folder})
  set_target_properties(pjrt-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${extension_folder})
endif()
