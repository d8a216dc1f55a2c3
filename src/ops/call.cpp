#include "ops/call.h"

#include <algorithm>
#include <cctype>

#include "core/ascii.h"
#include "kernels/decode.h"
#include "ops/op.h"

namespace milrun::ops {

std::span<const ir::ValueId> Call::ids(Key key) const {
  const std::span<const Param> params = binding_.def->params;
  for (size_t i = 0; i < params.size(); ++i) {
    if (params[i].key.hash == key.hash) return binding_.operands_of(i);
  }
  return {};
}

const Operand& Call::tensor(Key key) const {
  const auto found = ids(key);
  if (found.empty()) fail("the operand '{}' is missing", key.text);
  return table_[found.front()];
}

const void* Call::elements(const Operand& operand) const {
  if (operand.constant == nullptr) read_variable_elements_ = true;
  if (operand.data != nullptr || operand.count() == 0) return operand.data;
  if (operand.constant == nullptr || !operand.constant->is_loaded()) throw NotYetKnown{};
  return kernels::words_of(*operand.constant);
}

std::span<const int32_t> Call::ints(const Operand& operand) const {
  if (!is_integer(operand.dtype) && operand.dtype != DType::kBool) {
    fail("expected integers, found {} values", to_string(operand.dtype));
  }
  return {static_cast<const int32_t*>(elements(operand)), static_cast<size_t>(operand.count())};
}

std::span<const int32_t> Call::ints(Key key) const {
  const auto found = ids(key);
  return found.empty() ? std::span<const int32_t>() : ints(table_[found.front()]);
}

std::span<const float> Call::floats(Key key) const {
  const Operand* operand = optional(key);
  if (operand == nullptr) return {};
  if (!operand->is_float()) fail("'{}' is {}; expected a float type", key.text, to_string(operand->dtype));
  return {static_cast<const float*>(elements(*operand)), static_cast<size_t>(operand->count())};
}

const Operand& Call::scalar(Key key) const {
  const Operand& operand = tensor(key);
  if (operand.count() != 1) fail("'{}' has shape {}; expected a single value", key.text, operand.shape);
  return operand;
}

int64_t Call::integer(Key key) const { return ints(scalar(key)).front(); }

double Call::number(Key key) const {
  const Operand& operand = scalar(key);
  if (operand.is_float()) return *static_cast<const float*>(elements(operand));
  return ints(operand).front();
}

std::string_view Call::text(Key key) const {
  const Operand& operand = scalar(key);
  const auto* strings = operand.constant != nullptr ? operand.constant->as<Strings>() : nullptr;
  if (strings == nullptr || strings->values.empty()) fail("'{}' must be a constant string", key.text);
  return strings->values.front();
}

int Call::choice(Key key, std::initializer_list<std::string_view> choices) const {
  if (!has(key)) return 0;
  const std::string_view given = text(key);
  const auto* found = std::ranges::find_if(
      choices, [&](std::string_view choice) { return choice == given || same_letters(choice, given); });
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  const std::vector<std::string> names(choices.begin(), choices.end());
  fail("'{}' is '{}'; expected one of {}", key.text, given, quoted_list(names));
}

ConstantPtr Call::constant(Key key) const {
  const Operand* operand = optional(key);
  if (operand == nullptr) return nullptr;
  if (operand->constant == nullptr) fail("'{}' must be a constant", key.text);
  return operand->constant->shared_from_this();
}

const TensorList& Call::list(Key key) const {
  read_variable_elements_ = true;
  const Operand& operand = tensor(key);
  if (!operand.list) throw NotYetKnown{};
  return *operand.list;
}

}  // namespace milrun::ops
