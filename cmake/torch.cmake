# The target `tarry_torch`: the CPU libraries of the PyTorch that this Python has. PyTorch's own
# CMake package is of no use, as the one on PyPI asks for a CUDA toolkit.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
function(find_torch)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${ARGN} -c
      "import importlib.metadata as m, importlib.util as u; \
print(u.find_spec('torch').submodule_search_locations[0], m.version('torch'), sep=';', end='')"
    OUTPUT_VARIABLE facts ERROR_QUIET)
  set(torch_facts "${facts}" PARENT_SCOPE)
endfunction()
# An isolated build of pip's has the newest PyTorch, and hides the environment's by PYTHONPATH.
# The latter is the one that Tarry will meet, unless it is too old and pip replaces it.
if("$ENV{PYTHONPATH}" MATCHES "pip-build-env")
  find_torch(-E)
endif()
if(NOT "${torch_facts}" MATCHES ";2\\.1[45]\\.")
  find_torch()
endif()
if(NOT torch_facts)
  message(FATAL_ERROR "Tarry is built against PyTorch, and ${Python_EXECUTABLE} does not have it.")
endif()
list(GET torch_facts 0 torch_folder)
list(GET torch_facts 1 torch_version)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_version "${torch_version}")
message(STATUS "Building for PyTorch ${torch_version} in ${torch_folder}")

add_library(tarry_torch INTERFACE)
target_include_directories(tarry_torch SYSTEM INTERFACE
  ${torch_folder}/include ${torch_folder}/include/torch/csrc/api/include)
# Conda keeps most headers and libraries in the environment's own folders.
set(conda_prefix ${torch_folder}/../../../..)
if(NOT EXISTS ${torch_folder}/include/pybind11)
  target_include_directories(tarry_torch SYSTEM INTERFACE ${conda_prefix}/include)
endif()
find_path(kineto_folder libkineto.h HINTS ${torch_folder}/include ${conda_prefix}/include
  PATH_SUFFIXES kineto NO_DEFAULT_PATH NO_CACHE REQUIRED)
foreach(library c10 torch_cpu torch_python)
  find_library(${library}_path ${library} HINTS ${torch_folder}/lib ${conda_prefix}/lib
    NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_link_libraries(tarry_torch INTERFACE ${${library}_path})
endforeach()

# The lists of ops that autocast casts, cut from a header that would include every op.
find_file(autocast_header ATen/autocast_mode.h HINTS ${torch_folder}/include ${conda_prefix}/include
  NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(READ ${autocast_header} autocast_text)
string(REGEX MATCHALL "#define AT_FORALL_[A-Z0-9_]+([^\n]*\\\\\n)+[^\n]*\n" autocast_lists "${autocast_text}")
list(JOIN autocast_lists "" autocast_lists)
set(autocast_folder ${PROJECT_BINARY_DIR}/autocast)
file(GENERATE OUTPUT ${autocast_folder}/autocast_lists.inc CONTENT "${autocast_lists}")
