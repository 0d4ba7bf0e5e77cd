// The only interface to LLVM, which does little but instruction selection and register allocation.
#pragma once

#include "backends/cpu/codegen/kernel.h"

namespace tarry::cpu {

// Identifies all that machine code depends on besides its source, for use in cache keys.
const std::string& jit_target();
enum class Output : uint8_t { Object, Assembly };
// Compiles textual LLVM IR to machine code. It is thread-safe.
std::string compile(const std::string& source, Output output);
// Links an object file, and sets the kernel's function and code.
void load_object(const std::string& object, Kernel& kernel);

}  // namespace tarry::cpu
