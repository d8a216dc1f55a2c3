#include "formats/mil_attributes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "formats/interface.h"

namespace milrun::formats {
namespace {

using Dims = std::vector<int64_t>;

void for_each_entry(const Literal& dictionary, FunctionRef<void(const std::string&, const Literal&)> visit) {
  for (const Literal& entry : dictionary.items) {
    if (entry.items.size() != 2) fail("an attribute has an entry that is not a key and a value");
    visit(entry.items[0].text, entry.items[1]);
  }
}

Dims dims_of(const Literal& literal) {
  Dims dims;
  for (const Literal& item : literal.items) {
    if (!(std::abs(item.number) < 0x1p53) || item.number != std::trunc(item.number) || !item.items.empty()) {
      fail("a flexible shape holds something other than sizes");
    }
    dims.push_back(static_cast<int64_t>(item.number));
  }
  return dims;
}

Feature& input_named(std::vector<Feature>& inputs, const std::string& name) {
  Feature* input = find_feature(inputs, name);
  if (input == nullptr) fail("an attribute describes '{}', which is not an input", name);
  return *input;
}

void apply_ranges(const Literal& literal, Feature& input) {
  for (const Literal& item : literal.items) {
    const Dims ends = dims_of(item);
    if (ends.size() != 2) fail("a range of input '{}' has {} ends", input.name, ends.size());
    input.ranges.push_back({ends[0], ends[1]});
  }
}

void apply_enumerated(const Literal& literal, std::vector<Feature>& inputs) {
  std::vector<std::map<std::string, Dims>> combinations;
  for_each_entry(literal, [&](const std::string& /*label*/, const Literal& shapes) {
    auto& combination = combinations.emplace_back();
    for_each_entry(shapes, [&](const std::string& name, const Literal& dims) { combination[name] = dims_of(dims); });
  });
  // The file orders them by a hash.
  std::ranges::sort(combinations);
  for (const auto& combination : combinations) {
    for (const auto& [name, dims] : combination) {
      // A combination lists the states too.
      if (Feature* input = find_feature(inputs, name)) input->enumerated_shapes.push_back(dims);
    }
  }
}

}  // namespace

void apply_flexible_shapes(const Literal& attribute, std::vector<Feature>& inputs) {
  for_each_entry(attribute, [&](const std::string& key, const Literal& table) {
    if (key == "EnumeratedShapes") apply_enumerated(table, inputs);
    if (key != "DefaultShapes" && key != "RangeDims") return;
    for_each_entry(table, [&](const std::string& name, const Literal& value) {
      Feature* input = find_feature(inputs, name);
      if (input == nullptr) return;  // A state, whose shape is fixed.
      if (key == "RangeDims") return apply_ranges(value, *input);
      input->shape = dims_of(value);
    });
  });
}

void apply_default_values(const Literal& attribute, std::vector<Feature>& inputs) {
  for_each_entry(attribute, [&](const std::string& name, const Literal& value) {
    input_named(inputs, name).default_value = value.number;
  });
}

}  // namespace milrun::formats
