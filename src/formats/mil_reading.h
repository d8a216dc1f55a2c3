// What the readers of MIL text and of MIL protobuf share: limits, names and their scopes, and references to blobs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::formats {

/// For functions, and for a function's inputs, states and outputs. It bounds the searches by name.
inline constexpr size_t kMaxNames = 4096;

/// The line of an op that a file names outside any text. Ops that milrun makes itself have 0.
inline constexpr int kNoLine = -1;

/// The iOS version of an opset's name in either form: "ios16" or "CoreML6".
int parse_opset(std::string_view name);

/// What a value and its op take in memory, roughly.
inline constexpr size_t kBytesPerValue = 400;

/// The readers tell no op but `const` by its name. Their caller says which need more than to be transcribed.
struct OpRules {
  /// Whether the op's attributes, other than its name, are operands.
  bool (*takes_attributes)(std::string_view op_kind);
  /// Rewrites a function once its body is read, before its inputs and outputs are listed.
  void (*lower)(ir::Function& function);
};

/// Stands for a result that is declared as a dictionary, until `OpRules::lower` gives it a tensor's type.
inline ir::Type dictionary_type() {
  ir::Type type;
  type.has_rank = false;
  return type;
}

/// Throws if the declared shape of a tensor has too many elements to count.
void check_countable(const Shape& shape);

/// Gives equal blob references the same constant, and lists it in the program.
class BlobTable {
 public:
  explicit BlobTable(ir::Program& program) : program_(program) {}

  /// It throws if the path leaves the model's folder.
  ConstantPtr get(const TensorType& type, const std::string& path, std::uint64_t offset);

 private:
  ir::Program& program_;
  std::map<std::tuple<std::uint64_t, DType, std::vector<int64_t>, std::string>, ConstantPtr> known_;
};

/// Adds the values of one function, and finds them by name. The names that it is given must outlive it.
class SymbolTable {
 public:
  explicit SymbolTable(ir::Function& function) : function_(function) {}

  ir::ValueId define(std::string_view name, const ir::Type& type);
  /// The result of a `const` op.
  void define_constant(std::string_view name, const ir::Type& declared, ConstantPtr constant);
  ir::ValueId add_literal(ConstantPtr constant);
  /// Frees a name of the current block: a package may use one again, which the compiler would have numbered.
  void forget(std::string_view name) { scopes_.back().erase(name); }
  ir::ValueId find(std::string_view name) const;

  /// A nested block sees the names around it, and may hide them with its own.
  void enter_block();
  void leave_block();

 private:
  void check_size() const;

  ir::Function& function_;
  std::vector<std::unordered_map<std::string_view, ir::ValueId>> scopes_{1};
};

/// Adds an operand. It throws if the op has one of that name.
void add_arg(ir::Op& op, std::string_view name, std::vector<ir::ValueId> values);

/// Adds a function. It throws if the program has one of that name.
void add_function(ir::Program& program, ir::Function function);

}  // namespace milrun::formats
