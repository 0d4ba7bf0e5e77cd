#include "ir/passes/passes.h"

namespace tarry::ir {

void run_passes(Graph& graph) {
  // This comes first because the others count the uses of nodes.
  remove_dead_nodes(graph);
  add_slices_in_place(graph);
  concat_matmuls_along_k(graph);
  concat_matmuls_along_m(graph);
  verify(graph);
}

}  // namespace tarry::ir
