// The readers turn `const` ops into values and `classify` into `identity`, and accept names that repeat. This undoes
// all that, so that the writers of text and of protobuf only have to transcribe a function.
#pragma once

#include <cstdint>
#include <string>

#include "ir/program.h"

namespace milrun::exporters::coreml {

enum class ClassifierForm : std::uint8_t {
  kClassifyOp,     ///< As in a package. The op's second result is a dictionary, whatever its type here says.
  kProbabilities,  ///< As the compiler leaves it: the function returns that tensor first.
};

/// In the result, a `const` op defines each named constant, the other constants are literal operands, arguments are
/// sorted, and every name is an identifier that no other value has.
ir::Function prepare_for_writing(ir::Function function, ClassifierForm classifier);

/// Whether the op's literal operands are written as attributes, as those of iOS 16's compressed constants are.
bool has_attribute_operands(const ir::Op& op, int opset);

inline bool is_literal(const ir::Value& value) { return value.name.empty(); }

/// The op's `name` attribute.
std::string label_of(const ir::Op& op, const ir::Function& function);

/// The bits of one element of a dense constant, with a signed integer's sign extended.
std::uint64_t element_bits(const Constant& constant, int64_t index);

}  // namespace milrun::exporters::coreml
