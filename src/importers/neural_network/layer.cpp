#include "importers/neural_network/layer.h"

#include <map>

#include "core/made_once.h"
#include "core/place.h"

namespace milrun::importers::nn {
namespace {

int64_t checked_size(Field field, int64_t size) {
  if (size < 0 || size > INT32_MAX) fail("'{}' holds {}; expected 0 to {}", field.name, size, INT32_MAX);
  return size;
}

}  // namespace

float Params::real(Field field, float if_zero) const {
  const std::vector<float> values = message_.floats(field.number);
  return values.empty() || values.back() == 0 ? if_zero : values.back();
}

int64_t Params::size(Field field, int64_t if_zero) const {
  const int64_t size = checked_size(field, integer(field));
  return size == 0 ? if_zero : size;
}

std::vector<int64_t> Params::sizes(Field field) const {
  std::vector<int64_t> values = integers(field);
  for (const int64_t value : values) checked_size(field, value);
  return values;
}

std::array<int64_t, 2> Params::pair(Field field, int64_t if_absent) const {
  const std::vector<int64_t> values = sizes(field);
  if (values.empty()) return {if_absent, if_absent};
  if (values.size() != 2) fail("'{}' has {} values; expected 2", field.name, values.size());
  return {values[0], values[1]};
}

size_t Params::index(Field field, size_t count) const {
  const int64_t code = integer(field);
  if (code < 0 || std::cmp_greater_equal(code, count)) fail("'{}' has the unknown value {}", field.name, code);
  return code;
}

std::array<int64_t, 4> Params::borders(Field field) const {
  constexpr int kBorderAmounts = 10;
  const std::vector<formats::ProtoMessage> edges = message_.message(field.number).messages(kBorderAmounts);
  if (edges.empty()) return {};
  if (edges.size() != 2) fail("'{}' has {} pairs of edges; expected 2", field.name, edges.size());
  constexpr Field kStart{"startEdgeSize", 1};
  constexpr Field kEnd{"endEdgeSize", 2};
  const Params height(edges[0]);
  const Params width(edges[1]);
  return {height.size(kStart), height.size(kEnd), width.size(kStart), width.size(kEnd)};
}

Blob Layer::weights(Field field, WeightRequest request, bool takes_fp16) const {
  request.parts = {message().message(field.number)};
  return at_place(fmt::format("the values of '{}'", field.name),
                  [&] { return reader.read(build, request, takes_fp16); });
}

std::vector<float> Layer::floats(Field field, int64_t count) const {
  return at_place(fmt::format("the values of '{}'", field.name),
                  [&] { return reader.read_floats({.parts = {message().message(field.number)}, .shape = {count}}); });
}

ConstantPtr Layer::bias(Field flag, Field field, int64_t count) const {
  return this->flag(flag) ? make_floats({count}, floats(field, count)) : nullptr;
}

namespace {

std::map<int, const LayerType*> layer_types_by_number() {
  std::map<int, const LayerType*> types;
  for (const LayerTypes family :
       {control_layers(), elementwise_layers(), generating_layers(), image_layers(), indexing_layers(), linear_layers(),
        recurrent_layers(), reshaping_layers(), slicing_layers(), statistics_layers()}) {
    for (const LayerType& type : family) types[type.number] = &type;
  }
  return types;
}

}  // namespace

const LayerType& type_of(const formats::ProtoMessage& layer) {
  const auto& types = made_once<layer_types_by_number>();
  constexpr int kFirstType = 100;
  int number = 0;
  for (const int field : layer.numbers()) {
    if (field >= kFirstType) number = field;
  }
  if (number == 0) fail("it has no type");
  const auto found = types.find(number);
  if (found == types.end()) fail("it has the unknown type {}", number);
  return *found->second;
}

}  // namespace milrun::importers::nn
