#include "backends/cpu/codegen/memory.h"

#include <bit>

#include "backends/cpu/codegen/math.h"
#include "backends/cpu/machine/isa.h"

namespace tarry::cpu {
namespace {

using ir::DType;

std::string alignment(DType dtype) { return "align " + std::to_string(ir::size_of(dtype)); }

// Puts zeros between the lanes.
Reg spread(const Reg& x, int spacing) {
  const auto source = [&](int i) { return i % spacing == 0 ? i / spacing : x.lanes; };
  return spacing == 1 ? x : shuffle(x, x.like(0), x.lanes * spacing, source);
}

// Calls one of LLVM's masked loads or stores. A store takes its value first, and a load last.
Reg masked(const Address& at, Reg data, const Lanes& lanes, bool stores) {
  Writer& out = *lanes.writer;
  const std::string verb = at.offsets ? stores ? "scatter" : "gather" : stores ? "store" : "load";
  const std::string vector = "v" + std::to_string(data.lanes);
  const std::string name =
      "llvm.masked." + verb + "." + vector + (ir::is_float(data.dtype) ? "f" : "i") +
      std::to_string(8 * ir::size_of(data.dtype)) + "." + (at.offsets ? vector : "") + "p0";
  const Reg on =
      spread(lanes.mask ? lanes.mask : out.integer(1, DType::Bool, lanes.width), at.spacing);
  std::vector<std::pair<std::string, std::string>> args = {
      {at.offsets ? vector_of("ptr", lanes.width) : "ptr",
       alignment(data.dtype) + " " + (at.offsets ? offset(at.pointer, at.offsets) : at.pointer)},
      {on.type(), on.name}};
  args.emplace(stores ? args.begin() : args.end(), data.type(), data.name);
  data.name = out.call(stores ? "void" : data.type(), name, args);
  return data;
}

// Picks the elements at `positions` from a table that fills two registers.
Reg look_up(const Reg& table, const Reg& positions) {
  const int width = table.lanes / 2, count = positions.lanes;
  if (count > width) {
    const auto half = [&](int first) {
      return look_up(table, lanes_of(positions, positions, first, width));
    };
    const Reg low = half(0), high = half(width);
    return lanes_of(low, high, 0, count);
  }
  Writer& out = *table.writer;
  const Reg low = lanes_of(table, table, 0, width), high = lanes_of(table, table, width, width);
  const Reg at = shuffle(positions, positions, width, [&](int i) { return i % count; });
  const std::string element = width == 32 ? "hi" : width == 16 ? "d" : "q";
  const auto from = [&](const Reg& half) { return out.call("llvm.x86.avx2.permd", {half, at}); };
  const Reg picked =
      isa() == Isa::Avx512
          ? out.call("llvm.x86.avx512.vpermi2var." + element + ".512", {low, at, high})
          : select(compare("slt", at, at.like(width)), from(low), from(high));
  return lanes_of(picked, picked, 0, count);
}

// Pooling, padding, resampling and small strides read elements that lie close together, between
// those of the first lane and the last. Loading that range and permuting it is faster than a
// gather.
Reg gather_nearby(const Address& at, const Reg& idle, const Lanes& lanes) {
  const int table_bytes = 8 * vector_lanes();
  const auto anywhere = [&] { return masked(at, idle, lanes, false); };
  const int size = ir::size_of(idle.dtype);
  if (isa() == Isa::Avx512 ? size == 1 : isa() != Isa::Avx2 || size != 4) return anywhere();
  Writer& out = *lanes.writer;
  const Reg first = lane(at.offsets, out.integer(0));
  const Reg last =
      lane(at.offsets, (lanes.count ? lanes.count : out.integer(lanes.width)) - out.integer(1));
  const Reg low = emit_combine(ir::Combine::Min, first, last);
  const Reg span = emit_combine(ir::Combine::Max, first, last) - low;
  const Reg within = at.offsets - splat(low, lanes.width);
  Reg is_between = compare("ule", within, splat(span, lanes.width));
  if (lanes.mask) is_between = select(lanes.mask, is_between, is_between.like(1));
  const auto nearby = [&] {
    const DType word = size == 2 ? DType::I16 : size == 4 ? DType::I32 : DType::I64;
    const auto in_elements = [&](const Reg& bytes) {
      return emit_cast(instruction("lshr", bytes, bytes.like(std::bit_width(size - 1U))), word);
    };
    const int count = table_bytes / size;
    const Reg needed =
        compare("ule", out.lane_numbers(count, word), splat(in_elements(span), count));
    const Reg table = masked({offset(at.pointer, low)}, out.integer(0, word, count),
                             {.writer = &out, .width = count, .mask = needed}, false);
    return conversion("bitcast", look_up(table, in_elements(within)), idle.dtype);
  };
  return branch(
      instruction("and", all_of(is_between), compare("ult", span, span.like(table_bytes))), nearby,
      anywhere);
}

// Away from its borders, a shifted or padded row is just a load.
Reg gather(const Address& at, const Reg& idle, const Lanes& lanes) {
  Writer& out = *lanes.writer;
  if (lanes.mask || !at.is_indexed) return gather_nearby(at, idle, lanes);
  const Reg first = lane(at.offsets, out.integer(0));
  const Reg steps =
      out.lane_numbers(lanes.width, first.dtype) * at.offsets.like(ir::size_of(idle.dtype));
  return branch(
      all_of(compare("eq", at.offsets - steps, splat(first, lanes.width))),
      [&] { return load({offset(at.pointer, first)}, idle.dtype, lanes); },
      [&] { return gather_nearby(at, idle, lanes); });
}

// Only AVX-512 stores under a mask at full speed. Elsewhere, each bit of the count stores a piece.
void store_in_pieces(std::string pointer, Reg rest, const Reg& count) {
  Writer& out = *count.writer;
  for (int width = rest.lanes / 2; width > 0; width /= 2) {
    const Reg taken = instruction("and", count, count.like(width));
    rest = branch(
        compare("ne", taken, taken.like(0)),
        [&] {
          store({pointer}, lanes_of(rest, rest, 0, width), {&out, width});
          return lanes_of(rest, rest, width, width);
        },
        [&] { return lanes_of(rest, rest, 0, width); });
    pointer = offset(pointer, taken * taken.like(ir::size_of(rest.dtype)));
  }
}

Lanes for_all_fields(const Lanes& lanes, int fields) {
  Lanes all{lanes.writer, lanes.width * fields};
  if (lanes.mask)
    all.mask = shuffle(lanes.mask, lanes.mask, all.width, [&](int i) { return i / fields; });
  return all;
}

}  // namespace

Reg load_field(const Address& at, int field, DType dtype, const Lanes& lanes) {
  const Reg all = load({at.pointer}, stored_type(dtype), for_all_fields(lanes, at.spacing));
  return from_stored(shuffle(all, all, lanes.width, [&](int i) { return i * at.spacing + field; }),
                     dtype);
}

void store_fields(const Address& at, const std::vector<Reg>& fields, const Lanes& lanes) {
  const int count = at.spacing, width = lanes.width;
  const auto pair = [&](int first) {
    const Reg a = to_stored(fields[std::min(first, count - 1)]);
    return lanes_of(a, to_stored(fields[std::min(first + 1, count - 1)]), 0, 2 * width);
  };
  const Reg low = pair(0), high = pair(2);
  store({at.pointer},
        shuffle(low, high, count * width, [&](int i) { return i % count * width + i / count; }),
        for_all_fields(lanes, count));
}

Reg load(const Address& at, DType dtype, const Lanes& lanes) {
  // Lanes past the end are set to one, because no arithmetic is slow on that value.
  Reg stored = Reg{lanes.writer, "", stored_type(dtype), lanes.width * at.spacing}.like(
      ir::is_half(dtype) ? 0x3c00 : 1);
  if (at.offsets) {
    stored = gather(at, stored, lanes);
  } else if (at.spacing > 1 || lanes.mask) {
    stored = masked(at, stored, lanes, false);
  } else {
    stored.name = lanes.writer->assign("load " + stored.type() + ", ptr " + at.pointer + ", " +
                                       alignment(dtype));
  }
  if (at.spacing > 1)
    stored = shuffle(stored, stored, lanes.width, [&](int i) { return i * at.spacing; });
  return from_stored(stored, dtype);
}

void store(const Address& at, const Reg& value, const Lanes& lanes) {
  if (isa() != Isa::Avx512 && !at.offsets) {
    if (at.spacing > 1) {
      const Reg numbers = lanes.writer->lane_numbers(lanes.width);
      const int bytes = at.spacing * ir::size_of(value.dtype);
      return store({.pointer = at.pointer, .offsets = numbers * numbers.like(bytes)}, value, lanes);
    }
    if (lanes.count) return store_in_pieces(at.pointer, to_stored(value), lanes.count);
  }
  const Reg stored = spread(to_stored(value), at.spacing);
  if (at.offsets || at.spacing > 1 || lanes.mask) {
    masked(at, stored, lanes, true);
  } else {
    lanes.writer->line("store " + stored.typed() + ", ptr " + at.pointer + ", " +
                       alignment(value.dtype));
  }
}

}  // namespace tarry::cpu
