// A setting takes a text and keeps to its range, or refuses it by name and stays as it was.
#include "support/settings.h"

#include <stdexcept>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tarry::Settings table;
  for (tarry::Setting* setting : table.all()) {
    try {
      setting->set({data, data + size});
    } catch (const std::invalid_argument& error) {
      if (std::string(error.what()).find(setting->name) == std::string::npos ||
          setting->text() != setting->initial) {
        __builtin_trap();
      }
    }
    const int64_t number = setting->number();
    setting->set(setting->text());
    if (setting->number() != number || number < 0) __builtin_trap();
  }
  return 0;
}
