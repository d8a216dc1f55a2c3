#include "ops/call.h"

#include <algorithm>
#include <numeric>

#include "core/ascii.h"
#include "kernels/decode.h"
#include "ops/op.h"

namespace milrun::ops {

std::string to_string(const Method& method) {
  if (const auto* conv = std::get_if<kernels::ConvMethod>(&method)) return kernels::to_string(*conv);
  const auto* matmul = std::get_if<kernels::MatmulMethod>(&method);
  return matmul != nullptr ? std::string(kernels::to_string(*matmul)) : "";
}

const Param* OpDef::find_param(std::string_view param) const {
  const auto found = std::ranges::find(params, param, [](const Param& candidate) { return candidate.name.text; });
  return found == params.end() ? nullptr : &*found;
}

const Param& Binding::param_at(size_t slot) const {
  return def->params[std::ranges::upper_bound(starts, static_cast<int32_t>(slot)) - starts.begin() - 1];
}

std::optional<double> Call::default_of(ParamName param) const {
  const std::span<const Param> params = binding_.def->params;
  const auto found = std::ranges::find(params, param, &Param::name);
  return found == params.end() ? std::nullopt : found->default_value;
}

bool Call::can_infer() const {
  const std::span<const Param> params = binding_.def->params;
  for (size_t i = 0; i < params.size(); ++i) {
    const auto is_known = [&](ir::ValueId id) {
      const Operand& operand = table_[id];
      return params[i].has(kList) ? operand.list != nullptr : operand.dtype == DType::kString || operand.has_elements();
    };
    if (params[i].is_setting() && !std::ranges::all_of(binding_.operands_of(i), is_known)) return false;
  }
  return true;
}

std::span<const ir::ValueId> Call::ids(ParamName param) const {
  const std::span<const Param> params = binding_.def->params;
  for (size_t i = 0; i < params.size(); ++i) {
    if (params[i].name == param) return binding_.operands_of(i);
  }
  return {};
}

const Operand& Call::tensor(ParamName param) const {
  const auto found = ids(param);
  if (found.empty()) fail("the operand '{}' is missing", param.text);
  return table_[found.front()];
}

const void* Call::elements(const Operand& operand) const {
  if (operand.constant == nullptr) read_variable_elements_ = true;
  if (operand.data != nullptr || operand.count() == 0) return operand.data;
  if (!operand.has_elements()) fail("it reads an operand before that has been computed");
  return kernels::words_of(*operand.constant);
}

std::span<const int32_t> Call::ints(const Operand& operand) const {
  if (!is_integer(operand.dtype) && operand.dtype != DType::kBool) {
    fail("expected integers, found {} values", to_string(operand.dtype));
  }
  return {static_cast<const int32_t*>(elements(operand)), static_cast<size_t>(operand.count())};
}

std::span<const int32_t> Call::ints(ParamName param) const {
  const auto found = ids(param);
  return found.empty() ? std::span<const int32_t>() : ints(table_[found.front()]);
}

std::span<const float> Call::floats(ParamName param) const {
  const Operand* operand = optional(param);
  if (operand == nullptr) return {};
  if (!operand->is_float()) fail("'{}' is {}; expected a float type", param.text, to_string(operand->dtype));
  return {static_cast<const float*>(elements(*operand)), static_cast<size_t>(operand->count())};
}

const Operand& Call::scalar(ParamName param) const {
  const Operand& operand = tensor(param);
  if (operand.count() != 1) fail("'{}' has shape {}; expected a single value", param.text, operand.shape);
  return operand;
}

int64_t Call::integer(ParamName param) const {
  const std::optional<double> fallback = has(param) ? std::nullopt : default_of(param);
  return fallback ? static_cast<int64_t>(*fallback) : ints(scalar(param)).front();
}

bool Call::flag(ParamName param) const { return has(param) ? integer(param) != 0 : default_of(param).value_or(0) != 0; }

double Call::number(ParamName param) const {
  if (const std::optional<double> fallback = has(param) ? std::nullopt : default_of(param)) return *fallback;
  const Operand& operand = scalar(param);
  if (operand.is_float()) return *static_cast<const float*>(elements(operand));
  return ints(operand).front();
}

std::string_view Call::text(ParamName param) const {
  const Operand& operand = scalar(param);
  const auto* strings = operand.constant != nullptr ? operand.constant->as<Strings>() : nullptr;
  if (strings == nullptr || strings->values.empty()) fail("'{}' must be a constant string", param.text);
  return strings->values.front();
}

int Call::choice(ParamName param, std::initializer_list<std::string_view> choices) const {
  if (!has(param)) return 0;
  const std::string_view given = text(param);
  const auto* found = std::ranges::find_if(
      choices, [&](std::string_view choice) { return choice == given || same_letters(choice, given); });
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  const std::vector<std::string> names(choices.begin(), choices.end());
  fail("'{}' is '{}'; expected one of {}", param.text, given, quoted_list(names));
}

ConstantPtr Call::constant(ParamName param) const {
  const Operand* operand = optional(param);
  if (operand == nullptr) return nullptr;
  if (operand->constant == nullptr) fail("'{}' must be a constant", param.text);
  return operand->constant->shared_from_this();
}

const TensorList& Call::list(ParamName param) const {
  read_variable_elements_ = true;
  const Operand& operand = tensor(param);
  if (!operand.list) fail("it reads the list '{}' before that has been made", param.text);
  return *operand.list;
}

void CallCopy::assign(const Call& call, Operands results) {
  binding_ = call.binding();
  std::iota(binding_.operands.begin(), binding_.operands.end(), 0);
  results_.resize(results.size());
  std::iota(results_.begin(), results_.end(), binding_.operands.size());
  table_.clear();
  for (size_t slot = 0; slot < binding_.operands.size(); ++slot) table_.push_back(call.operand(slot));
  for (size_t i = 0; i < results.size(); ++i) table_.push_back(results[i]);
}

}  // namespace milrun::ops
