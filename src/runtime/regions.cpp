#include "runtime/regions.h"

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

}  // namespace milrun::runtime
