#include "formats/mil_reading.h"

#include <algorithm>

#include "core/buffer.h"
#include "formats/bundle.h"
#include "formats/weight_file.h"

namespace milrun::formats {
namespace {

constexpr int kOldestOpset = 15;
constexpr int kNewestOpset = 19;
constexpr size_t kMaxBlockDepth = 32;
/// Far beyond any op's parameters. It bounds the search for a repeated one.
constexpr size_t kMaxArgs = 256;
/// Of all functions together. One of a large transformer has some thousands.
constexpr size_t kMaxOps = 1'000'000;

void check_op_count(size_t count) {
  if (count > kMaxOps)
    fail("the program is past the limit of {} ops, each constant and further result counting as one", kMaxOps);
}

}  // namespace

int parse_opset(std::string_view name) {
  if (name == "ios26") return kNewestOpset;
  for (int opset = kOldestOpset; opset <= kNewestOpset; ++opset) {
    if (name == fmt::format("ios{}", opset) || name == fmt::format("CoreML{}", opset - 10)) return opset;
  }
  fail(
      "the opset '{}' is unknown; milrun knows those of iOS 15 to iOS 26. Convert the model for one of these, or "
      "update milrun",
      name);
}

void check_countable(const Shape& shape) {
  // Starting from the widest element's bits makes sizes in bytes safe too.
  int64_t bits = 64;
  for (const int64_t dim : shape) {
    if (__builtin_mul_overflow(bits, std::max<int64_t>(dim, 1), &bits)) fail("the shape {} is too large", shape);
  }
}

ConstantPtr BlobTable::get(const TensorType& type, const std::string& path, std::uint64_t offset) {
  if (!path.starts_with(kModelPath) || !stays_inside(std::string_view(path).substr(kModelPath.size()))) {
    fail("the blob path '{}' leaves the bundle; it must lead down from {}", path, kModelPath);
  }
  if (!type.shape.is_static() || type.dtype == DType::kString) {
    fail("a blob cannot have the type {} {}", to_string(type.dtype), type.shape);
  }
  ConstantPtr& constant = known_[{offset, type.dtype, type.shape.to_vector(), path}];
  if (!constant) {
    constant = program_.blobs.emplace_back(std::make_shared<Constant>(type, Dense{{}, nullptr, BlobRef{path, offset}}));
  }
  return constant;
}

void SymbolTable::check_size() const {
  constexpr size_t kValuesPerCheck = 4096;
  const size_t count = function_.values.size() + 1;
  check_op_count(count);
  if (count % kValuesPerCheck == 0) check_allocation(count * kBytesPerValue);
}

ir::ValueId SymbolTable::add_literal(ConstantPtr constant) {
  check_size();
  return function_.add_constant(std::move(constant));
}

ir::ValueId SymbolTable::define(std::string_view name, const ir::Type& type) {
  check_size();
  const ir::ValueId id = function_.add_value(std::string(name), type);
  if (!scopes_.back().emplace(name, id).second) fail("'{}' is defined twice", name);
  return id;
}

void SymbolTable::define_constant(std::string_view name, const ir::Type& declared, ConstantPtr constant) {
  const ir::Type actual{*constant};
  // The only constant lists are a classifier's labels, which are held as a vector.
  const bool is_any_shape = !declared.has_rank || declared.kind == ir::ValueKind::kList;
  if (declared.kind == ir::ValueKind::kState || declared.dtype != actual.dtype ||
      !(is_any_shape || fits(actual.shape, declared.shape))) {
    fail("the constant '{}' is declared as {}, and its value is {}", name, to_string(declared), to_string(actual));
  }
  const ir::ValueId id = define(name, actual);
  function_.values[id].constant = std::move(constant);
}

ir::ValueId SymbolTable::find(std::string_view name) const {
  for (size_t depth = scopes_.size(); depth-- > 0;) {
    if (const auto found = scopes_[depth].find(name); found != scopes_[depth].end()) return found->second;
  }
  const bool has_ended = std::ranges::find(function_.values, name, &ir::Value::name) != function_.values.end();
  if (has_ended && !name.empty()) fail("'{}' is used outside the block that defines it", name);
  fail("'{}' is used, but nothing before it has that name", name);
}

void SymbolTable::enter_block() {
  if (scopes_.size() > kMaxBlockDepth) fail("blocks are nested more than {} deep", kMaxBlockDepth);
  scopes_.emplace_back();
}

void SymbolTable::leave_block() { scopes_.pop_back(); }

void add_arg(ir::Op& op, std::string_view name, std::vector<ir::ValueId> values) {
  if (op.find_arg(name) != nullptr) fail("{} is given '{}' twice", op.kind, name);
  if (op.args.size() == kMaxArgs) fail("{} has more than {} arguments", op.kind, kMaxArgs);
  op.args.push_back({std::string(name), std::move(values)});
}

void add_function(ir::Program& program, ir::Function function) {
  if (program.functions.size() == kMaxNames) fail("the program has more than {} functions", kMaxNames);
  size_t count = function.values.size();
  ir::for_each_op(function.body, [&](const ir::Op& op) { count += op.outputs.empty() ? 1 : 0; });
  for (const ir::Function& other : program.functions) {
    count += other.values.size();
    if (other.info.name == function.info.name) fail("the function '{}' is defined twice", other.info.name);
  }
  check_op_count(count);
  check_allocation(count * kBytesPerValue);
  program.functions.push_back(std::move(function));
}

}  // namespace milrun::formats
