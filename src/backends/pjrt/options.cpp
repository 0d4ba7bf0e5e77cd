#include "backends/pjrt/options.h"

#include <array>
#include <charconv>
#include <sstream>
#include <stdexcept>

namespace tarry::pjrt {
namespace {

using Integers = std::vector<int64_t>;

// In the order of Option's alternatives.
constexpr std::array kTypes = {"string", "bool", "int", "ints", "float"};

struct Print {
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(bool flag) const { return flag ? "1" : "0"; }
  std::string operator()(const Integers& numbers) const {
    std::string text;
    for (int64_t number : numbers) text += (text.empty() ? "" : ",") + (*this)(number);
    return text;
  }
  std::string operator()(auto number) const {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
  }
};

template <typename Number>
Number parse(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw std::invalid_argument("'" + text + "' is not a number");
  }
  return number;
}

Option parse(const std::string& type, const std::string& text) {
  if (type == "string") return text;
  if (type == "bool") return parse<int64_t>(text) != 0;
  if (type == "int") return parse<int64_t>(text);
  if (type == "float") return parse<float>(text);
  if (type != "ints") throw std::invalid_argument("'" + type + "' is not the type of an option");
  Integers numbers;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) numbers.push_back(parse<int64_t>(item));
  return numbers;
}

}  // namespace

std::vector<std::string> to_words(const Options& options) {
  std::vector<std::string> words;
  for (const auto& [name, value] : options) {
    words.push_back(kTypes[value.index()] + (":" + name) + "=" + std::visit(Print(), value));
  }
  return words;
}

Options from_words(std::span<const char* const> words) {
  Options options;
  for (const std::string word : words) {
    const size_t colon = word.find(':'), equals = word.find('=', colon);
    if (equals == std::string::npos) {
      throw std::invalid_argument("'" + word + "' is not of the form type:name=value");
    }
    options[word.substr(colon + 1, equals - colon - 1)] =
        parse(word.substr(0, colon), word.substr(equals + 1));
  }
  return options;
}

}  // namespace tarry::pjrt
