// PyTorch unrolls nn.RNN, nn.LSTM and nn.GRU, so that each length would be a program of its own.
// The device records one op for each layer instead, whose lowering is a loop.
#pragma once

namespace torch {
class Library;
}

namespace tarry::aten {

// Defines the two ops in `own`, the library of Tarry's namespace.
void register_rnn(torch::Library& own);

}  // namespace tarry::aten
