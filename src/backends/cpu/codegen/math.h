// The elementwise ops as LLVM assembly, on scalars and vectors alike.
#pragma once

#include "backends/cpu/codegen/writer.h"

namespace tarry::cpu {

// `dtype` is that of the result.
Reg emit_elementwise(ir::Op op, ir::DType dtype, const std::vector<Reg>& args);
Reg emit_cast(const Reg& x, ir::DType dtype);
Reg emit_combine(ir::Combine combine, const Reg& a, const Reg& b);
// A function of the C library, on floats or doubles.
Reg emit_function(ir::Op op, const std::vector<Reg>& args);

// These convert between a register and the integer or float that memory holds.
ir::DType stored_type(ir::DType dtype);
Reg from_stored(const Reg& stored, ir::DType dtype);
Reg to_stored(const Reg& x);

// The address of a function that generated code may call, or null.
void* find_function(const std::string& name);

}  // namespace tarry::cpu
