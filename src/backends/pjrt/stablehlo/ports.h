// The arguments and results of a module.
#pragma once

#include "backends/pjrt/stablehlo/module.h"

namespace tarry::pjrt {

class Ports {
 public:
  Ports(const Segment& segment, const Variant& variant)
      : annotator(variant.target), segment_(segment), variant_(variant) {}

  // Returns the cell in the layout that it has, or else with this dtype and these dims.
  Tensor input(ir::NodeId cell, DType dtype, const Dims& dims);
  Tensor number(Number source, DType dtype);
  // The cell keeps its layout if it has one of this dtype, and then takes over its input's memory.
  void output(ir::NodeId cell, const Tensor& x);
  void report(ir::NodeId check, const Tensor& offender);
  Module finish() &&;

  Writer writer;
  Annotator annotator;

 private:
  const Layout* layout_of(ir::NodeId cell) const;

  const Segment& segment_;
  const Variant& variant_;
  Interface interface_;
  std::map<ir::NodeId, int> arguments_;  // where each input is among them
  std::vector<Writer::Result> results_;
  Tensors offenders_;
};

}  // namespace tarry::pjrt
