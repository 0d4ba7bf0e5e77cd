// A checkpoint is usually a mapped file. As it is uploaded, the process would hold it twice.
#pragma once

#include <cstddef>

namespace tarry::aten {

// Copies, and unmaps those pages of the source that a file backs. No contents are lost: the system
// keeps them in its cache, and maps them again if they are touched.
void copy_and_unmap(char* to, const char* from, size_t bytes);

}  // namespace tarry::aten
