#include "runtime/unread.h"

#include <algorithm>

#include "core/shape.h"

namespace milrun::runtime {
namespace {

const Feature& feature_named(const FunctionInfo& function, const std::string& name) {
  std::vector<std::string> names;
  for (const std::vector<Feature>* features : {&function.outputs, &function.states}) {
    const auto found = std::ranges::find(*features, name, &Feature::name);
    if (found != features->end()) return *found;
  }
  for (const std::vector<Feature>* features : {&function.outputs, &function.states}) {
    for (const Feature& feature : *features) names.push_back(feature.name);
  }
  fail_input("unread: there is no output or state '{}'; there are {}", name, quoted_list(names));
}

}  // namespace

void check_regions(const FunctionInfo& function, std::span<const Region> regions) {
  for (const Region& region : regions) {
    const Feature& feature = feature_named(function, region.name);
    // The default region must cover a scalar, and a package need not declare an output's rank.
    const int rank = feature.shape.empty() ? Shape::kMaxRank : static_cast<int>(feature.shape.size());
    if (region.axis < -rank || region.axis >= rank)
      fail_input("unread: '{}' has shape {}, and so no axis {}", region.name, to_string(feature.shape), region.axis);
    if ((region.begin < 0) == (region.end < 0) && region.begin > region.end)
      fail_input("unread: the range of '{}' begins at {}, after its end at {}", region.name, region.begin, region.end);
  }
}

ops::Box box_that_is_read(const Shape& shape, std::span<const Unread> unread, bool is_state, size_t index) {
  ops::Box box = ops::Box::whole(shape);
  // Trimming one region can bring another to an end, so this goes on until nothing changes.
  for (ops::Box before; !(before == box);) {
    before = box;
    for (const Unread& entry : unread) {
      const Region& region = *entry.region;
      const int rank = std::max(shape.rank(), 1);
      if (entry.is_state != is_state || entry.index != index || region.axis < -rank || region.axis >= rank) continue;
      const int axis = normalize_axis(region.axis, rank);
      const int64_t size = shape.rank() == 0 ? 1 : shape[axis];
      const int64_t begin = region.begin < 0 ? region.begin + size : region.begin;
      const int64_t end = region.end < 0 ? region.end + size : region.end;
      if (begin <= 0 && end >= size) return {};
      if (shape.rank() == 0 || begin >= end) continue;
      if (begin <= box.begin[axis]) box.clip(axis, end, size);
      if (end >= box.end[axis]) box.clip(axis, 0, begin);
    }
  }
  return box;
}

}  // namespace milrun::runtime
