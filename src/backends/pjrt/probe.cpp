// Tries a plugin in a separate process, so that a crash or a hang cannot take Tarry down.
//
//     pjrt-probe LIBRARY [--no-client | TYPE:NAME=VALUE...]
//
// Its last line is "found", the number of devices and their kind; or else what went wrong.
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "backends/pjrt/client.h"
#include "backends/pjrt/options.h"

namespace {

// Exits without running the plugin's clean-up code, which might hang too.
[[noreturn]] void end(const std::string& verdict, int status) {
  std::cout << '\n' << verdict << std::endl;
  std::_Exit(status);
}

}  // namespace

int main(int count, char** words) {
  using namespace tarry::pjrt;
  if (count < 2) end("usage: pjrt-probe LIBRARY [--no-client | TYPE:NAME=VALUE...]", 2);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    if (count == 3 && words[2] == std::string("--no-client")) {
      const Library library(words[1]);
      end("found 0 ", 0);
    }
    const Client client(words[1], from_words({words + 2, words + count}));
    // A compiler may need tools of its own, as CUDA's needs ptxas, and libdevice for a sine.
    Writer writer;
    const Tensor sine = pointwise("sine", {writer.argument(DType::F32, {1})});
    client.compile(writer.finish("", {{sine}}), compile_options());
    end("found " + std::to_string(client.device_count()) + " " + client.device_kind(), 0);
  } catch (const std::exception& error) {
    end(error.what(), 1);
  }
}
