#include "backends/cpu/codegen/writer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <sstream>
#include <utility>

namespace tarry::cpu {
namespace {

using ir::DType;

std::string splat_constant(const std::string& scalar, DType dtype, int lanes) {
  return lanes == 1 ? scalar : "splat (" + register_type(dtype, 1) + " " + scalar + ")";
}

std::string list_of(const std::string& element, int count, const std::function<int(int)>& value) {
  std::string list;
  for (int i = 0; i < count; ++i) {
    list += (i == 0 ? "<" : ", ") + element + " " + std::to_string(value(i));
  }
  return list + ">";
}

Reg arithmetic(const std::string& opcode, const Reg& a, const Reg& b) {
  return instruction(ir::is_float(a.dtype) ? "f" + opcode : opcode, a, b);
}

}  // namespace

std::string vector_of(const std::string& element, int lanes) {
  return lanes == 1 ? element : "<" + std::to_string(lanes) + " x " + element + ">";
}

std::string register_type(DType dtype, int lanes) {
  constexpr std::array kNames = {"i1",  "i8",    "i8",    "i16",   "i32",
                                 "i64", "float", "float", "float", "double"};
  return vector_of(kNames[static_cast<int>(dtype)], lanes);
}

std::string Reg::type() const { return register_type(dtype, lanes); }

Reg Reg::like(double value) const {
  return ir::is_float(dtype) ? writer->real(value, dtype, lanes)
                             : writer->integer(static_cast<int64_t>(value), dtype, lanes);
}

std::string Writer::assign(const std::string& expression) {
  std::string name = fresh_name();
  line(name + " = " + expression);
  return name;
}

Reg Writer::assign(DType dtype, int lanes, const std::string& expression) {
  return {this, assign(expression), dtype, lanes};
}

std::string Writer::call(const std::string& result, const std::string& function,
                         const std::vector<std::pair<std::string, std::string>>& arguments) {
  std::string types, values;
  for (const auto& [type, name] : arguments) {
    types += (types.empty() ? "" : ", ") + type;
    values.append(values.empty() ? "" : ", ").append(type).append(" ").append(name);
  }
  declarations_.insert("declare " + result + " @" + function + "(" + types + ")\n");
  if (!function.starts_with("llvm.")) ++jumps_;
  const std::string text = "call " + result + " @" + function + "(" + values + ")";
  if (result != "void") return assign(text);
  line(text);
  return "";
}

Reg Writer::call(const std::string& function, const std::vector<Reg>& arguments) {
  std::vector<std::pair<std::string, std::string>> pairs;
  pairs.reserve(arguments.size());
  for (const Reg& argument : arguments) pairs.emplace_back(argument.type(), argument.name);
  const Reg& first = arguments.front();
  return {this, call(first.type(), function, pairs), first.dtype, first.lanes};
}

Reg Writer::intrinsic(const std::string& name, const std::vector<Reg>& arguments) {
  const Reg& first = arguments.front();
  const std::string lanes = first.lanes == 1 ? "" : "v" + std::to_string(first.lanes);
  return call("llvm." + name + "." + lanes + (first.dtype == DType::F64 ? "f64" : "f32"),
              arguments);
}

Reg Writer::real(double value, DType dtype, int lanes) {
  // LLVM spells a float by the bits of the double that equals it.
  const auto bits =
      std::bit_cast<uint64_t>(dtype == DType::F64 ? value : static_cast<float>(value));
  std::array<char, 16> digits{};
  const std::string hex(digits.data(), std::to_chars(digits.begin(), digits.end(), bits, 16).ptr);
  return {this, splat_constant("0x" + std::string(16 - hex.size(), '0') + hex, dtype, lanes), dtype,
          lanes};
}

Reg Writer::integer(int64_t value, DType dtype, int lanes) {
  const int unused = 64 - 8 * ir::size_of(dtype);
  const std::string text = dtype == DType::Bool ? (value != 0 ? "true" : "false")
                                                : std::to_string(value << unused >> unused);
  return {this, splat_constant(text, dtype, lanes), dtype, lanes};
}

Reg Writer::lane_numbers(int lanes, DType dtype) {
  return {this, lanes == 1 ? "0" : list_of(register_type(dtype, 1), lanes, std::identity()), dtype,
          lanes};
}

void Writer::start_block(const std::string& label) {
  block_ = label;
  ++jumps_;
  body_ += label.substr(1) + ":\n";
}

std::optional<int64_t> Writer::count_straight_lines(const std::function<void()>& write) {
  std::string body = std::exchange(body_, {}), block = block_;
  const int jumps = jumps_;
  write();
  const int64_t lines = std::ranges::count(body_, '\n');
  body_ = std::move(body), block_ = std::move(block);
  return jumps_ == jumps ? std::optional(lines) : std::nullopt;
}

void Writer::interleave(int count, const std::function<void(int)>& write) {
  std::string body = std::exchange(body_, {});
  std::vector<std::istringstream> pieces;
  for (int i = 0; i < count; ++i) {
    write(i);
    pieces.emplace_back(std::exchange(body_, {}));
  }
  std::string text;
  for (int i = 0; std::getline(pieces[i % count], text); ++i) body.append(text).append("\n");
  body_ = std::move(body);
}

std::string Writer::finish(const std::string& header) const {
  std::string text = header + " {\nentry:\n" + body_ + "  ret void\n}\n";
  for (const std::string& declaration : declarations_) text += declaration;
  return text;
}

Reg instruction(const std::string& opcode, const Reg& a, const Reg& b) {
  return a.writer->assign(a.dtype, a.lanes, opcode + " " + a.typed() + ", " + b.name);
}

Reg conversion(const std::string& opcode, const Reg& x, DType dtype) {
  return x.writer->assign(dtype, x.lanes,
                          opcode + " " + x.typed() + " to " + register_type(dtype, x.lanes));
}

Reg compare(const std::string& predicate, const Reg& a, const Reg& b) {
  Reg result = instruction((ir::is_float(a.dtype) ? "fcmp " : "icmp ") + predicate, a, b);
  result.dtype = DType::Bool;
  return result;
}

Reg select(const Reg& condition, const Reg& a, const Reg& b) {
  return a.writer->assign(a.dtype, a.lanes,
                          "select " + condition.typed() + ", " + a.typed() + ", " + b.typed());
}

Reg splat(const Reg& scalar, int lanes) {
  if (scalar.lanes == lanes) return scalar;
  Writer& writer = *scalar.writer;
  if (scalar.name[0] != '%') {
    return {&writer, splat_constant(scalar.name, scalar.dtype, lanes), scalar.dtype, lanes};
  }
  const std::string type = register_type(scalar.dtype, lanes);
  const std::string one =
      writer.assign("insertelement " + type + " poison, " + scalar.typed() + ", i64 0");
  return writer.assign(scalar.dtype, lanes,
                       "shufflevector " + type + " " + one + ", " + type + " poison, " +
                           vector_of("i32", lanes) + " zeroinitializer");
}

Reg all_of(const Reg& conditions) {
  Writer& out = *conditions.writer;
  const std::string type = "i" + std::to_string(conditions.lanes);
  const std::string bits = out.assign("bitcast " + conditions.typed() + " to " + type);
  return out.assign(DType::Bool, 1, "icmp eq " + type + " " + bits + ", -1");
}

Reg branch(const Reg& condition, const std::function<Reg()>& then,
           const std::function<Reg()>& otherwise) {
  Writer& out = *condition.writer;
  const std::string first = out.fresh_name(), second = out.fresh_name(), after = out.fresh_name();
  out.line("br " + condition.typed() + ", label " + first + ", label " + second);
  std::string sources;
  const auto arm = [&](const std::string& label, const std::function<Reg()>& body) {
    out.start_block(label);
    Reg value = body();
    sources += (sources.empty() ? " [" : ", [") + value.name + ", " + out.block() + "]";
    out.line("br label " + after);
    return value;
  };
  const Reg value = arm(first, then);
  arm(second, otherwise);
  out.start_block(after);
  return out.assign(value.dtype, value.lanes, "phi " + value.type() + sources);
}

std::vector<Reg> loop(const Reg& begin, const Reg& end, const Reg& step, std::vector<Reg> values,
                      const std::function<void(const Reg&, std::span<Reg>)>& body) {
  Writer& out = *begin.writer;
  const std::string before = out.block(), head = out.fresh_name(), after = out.fresh_name();
  const auto repeat_while_less = [&](const Reg& counter) {
    out.line("br " + compare("slt", counter, end).typed() + ", label " + head + ", label " + after);
  };
  repeat_while_less(begin);
  out.start_block(head);
  const size_t phis = out.position();
  values.push_back(begin);
  std::vector<Reg> current = values;
  for (Reg& value : current) value.name = out.fresh_name();
  std::vector<Reg> next = current;
  body(current.back(), std::span(next).first(next.size() - 1));
  next.back() = current.back() + step;
  repeat_while_less(next.back());
  const std::string latch = out.block();
  out.start_block(after);
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string phi = "phi " + values[i].type() + " [" + values[i].name + ", " + before +
                            "], [" + next[i].name + ", " + latch + "]";
    out.insert(phis, current[i].name + " = " + phi);
    values[i].name = out.assign(phi);
  }
  values.pop_back();
  return values;
}

std::string offset(const std::string& pointer, const Reg& bytes) {
  return bytes.writer->assign("getelementptr i8, ptr " + pointer + ", " + bytes.typed());
}

Reg lane(const Reg& vector, const Reg& index) {
  if (vector.lanes == 1) return vector;
  return vector.writer->assign(vector.dtype, 1,
                               "extractelement " + vector.typed() + ", " + index.typed());
}

Reg shuffle(const Reg& a, const Reg& b, int count, const std::function<int(int)>& source) {
  return a.writer->assign(a.dtype, count,
                          "shufflevector " + a.typed() + ", " + b.typed() + ", " +
                              vector_of("i32", count) + " " + list_of("i32", count, source));
}

Reg lanes_of(const Reg& a, const Reg& b, int first, int count) {
  if (count == 1) return lane(a, a.writer->integer(first));
  return shuffle(a, b, count, [&](int i) { return first + i; });
}

Reg operator+(const Reg& a, const Reg& b) { return arithmetic("add", a, b); }
Reg operator-(const Reg& a, const Reg& b) { return arithmetic("sub", a, b); }
Reg operator*(const Reg& a, const Reg& b) { return arithmetic("mul", a, b); }

}  // namespace tarry::cpu
