set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Werror)

set(TARRY_SANITIZE "" CACHE STRING "The value of -fsanitize, if any")
set(extension_folder ${PROJECT_SOURCE_DIR}/python/tarry)
if(TARRY_SANITIZE)
  # Instrumented code makes GCC warn of things that are not there.
  add_compile_options(-fsanitize=${TARRY_SANITIZE} -fno-sanitize-recover=all -Og -g1 -w)
  add_link_options(-fsanitize=${TARRY_SANITIZE})
  set(extension_folder ${PROJECT_BINARY_DIR}/tarry)
endif()

find_program(MOLD mold)
if(MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
