#include "runtime/taps.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <unordered_set>
#include <vector>

#include "ops/registry.h"

namespace milrun::runtime {
namespace {

constexpr size_t kSuggestions = 5;

/// Where a value comes from, which decides how a tap may name it.
enum class Origin : std::uint8_t { kGiven, kComputed, kNested };

std::vector<Origin> origins_of(const ir::Function& function) {
  std::vector<Origin> origins(function.values.size(), Origin::kGiven);
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    for (const ir::ValueId id : op.outputs) origins[id] = Origin::kNested;
    for (const ir::Block& block : op.blocks) {
      for (const ir::ValueId id : block.params) origins[id] = Origin::kNested;
    }
  });
  for (const ir::Op& op : function.body.ops) {
    for (const ir::ValueId id : op.outputs)
      origins[id] = ops::has_trait(op, ops::kConstexpr) ? Origin::kGiven : Origin::kComputed;
  }
  return origins;
}

bool holds_numbers(const ir::Value& value) {
  return !value.name.empty() && value.type.kind == ir::ValueKind::kTensor && value.type.dtype != DType::kString;
}

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

[[noreturn]] void fail_unmatched(const ir::Function& function, const std::vector<Origin>& origins,
                                 const std::string& pattern, std::string_view source) {
  std::vector<std::string> similar;
  for (size_t id = 0; id < origins.size(); ++id) {
    const ir::Value& value = function.values[id];
    if (origins[id] == Origin::kNested && matches(pattern, value.name))
      fail_input("{}: '{}' is inside a loop or a branch, where it cannot be tapped", source, value.name);
    if (value.name == pattern && !pattern.empty())
      fail_input("{}: '{}' is {}, which cannot be tapped", source, pattern, to_string(value.type));
    if (origins[id] == Origin::kComputed && holds_numbers(value) && similar.size() < kSuggestions &&
        matches("*" + pattern + "*", value.name)) {
      similar.push_back(value.name);
    }
  }
  fail_input("{}: the tap '{}' matches no tensor of function '{}'; {}", source, pattern, function.info.name,
             similar.empty() ? "'*' matches all" : "there are " + quoted_list(similar));
}

DType returned_type(DType declared) {
  if (is_float(declared)) return DType::kFp32;
  return bits_of(declared) < 8 ? DType::kInt32 : declared;
}

}  // namespace

ir::Function with_taps(ir::Function function, std::span<const std::string> patterns, std::string_view source) {
  if (patterns.empty()) return function;
  const std::vector<Origin> origins = origins_of(function);
  std::set<ir::ValueId> tapped;
  for (const std::string& pattern : patterns) {
    bool is_matched = false;
    for (ir::ValueId id = 0; id < std::ssize(origins); ++id) {
      const ir::Value& value = function.values[id];
      if (!holds_numbers(value) || origins[id] == Origin::kNested) continue;
      if (origins[id] == Origin::kGiven ? pattern != value.name : !matches(pattern, value.name)) continue;
      is_matched = true;
      tapped.insert(id);
    }
    if (!is_matched) fail_unmatched(function, origins, pattern, source);
  }

  std::unordered_set<std::string> returned;
  for (const Feature& output : function.info.outputs) returned.insert(output.name);
  for (const ir::ValueId id : tapped) {
    const ir::Value& value = function.values[id];
    if (!returned.insert(value.name).second) continue;
    function.info.outputs.push_back(
        {.name = value.name, .dtype = returned_type(value.type.dtype), .shape = value.type.shape.to_vector()});
    function.body.results.push_back(id);
  }
  return function;
}

}  // namespace milrun::runtime
