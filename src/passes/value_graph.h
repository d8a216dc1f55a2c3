// Tells for each float value how it is computed and from which others, across loops and branches. The passes that
// decide on precision walk upstream with it.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::passes {

/// How the elements of a value follow from those of its sources.
enum class Derivation : std::uint8_t {
  kGiven,        ///< An input, a constant, or what a state holds.
  kSelection,    ///< Each is a copy of a source's element, or follows from one without rounding, as `floor` does.
  kElementwise,  ///< By arithmetic on matching elements.
  kReduction,
  kMatmul,  ///< Convolution too.
  kOther,
};

/// It points into the function, so it is valid only until an op is added or removed.
class ValueGraph {
 public:
  /// `function` has been verified.
  explicit ValueGraph(const ir::Function& function);

  /// Null for a parameter, a constant, or the result of a loop or a branch.
  const ir::Op* producer(ir::ValueId id) const { return producers_[id]; }
  Derivation derivation(ir::ValueId id) const;
  bool is_in_loop(ir::ValueId id) const { return is_in_loop_[id] != 0; }
  /// The float values whose elements go into it.
  std::vector<ir::ValueId> sources(ir::ValueId id) const;

 private:
  const ir::Function& function_;
  std::vector<const ir::Op*> producers_;
  std::vector<char> is_in_loop_;
  /// For the variables and results of loops and branches: the values that they may stand for.
  std::unordered_map<ir::ValueId, std::vector<ir::ValueId>> aliases_;
};

/// The float operands whose elements the op reads.
std::vector<ir::ValueId> float_operands(const ir::Op& op, const ir::Function& function);

}  // namespace milrun::passes
