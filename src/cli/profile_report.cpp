#include "cli/profile_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/outputs/print.h"

namespace milrun::cli {
namespace {

using runtime::StepProfile;

double billions_per_second(double amount, double seconds) { return seconds > 0 ? amount / seconds / 1e9 : 0; }

struct Group {
  StepProfile total;
  int steps = 0;
};

void print_cpu_steps(std::span<const StepProfile> steps) {
  std::vector<std::vector<std::string>> rows{{""}, {"line", "op", "name", "why it stayed on the CPU"}};
  for (const StepProfile& step : steps) {
    if (!step.is_on_device)
      rows.push_back({step.line > 0 ? std::to_string(step.line) : "", step.kind, step.name, step.cpu_reason});
  }
  if (rows.size() > 2) print_table(rows);
}

}  // namespace

void write_profile(std::span<const StepProfile> steps, size_t calls, const std::string& device, JsonWriter& json) {
  json.array(steps, [&](const StepProfile& step) {
    json.begin_object().member("op", step.kind).member("name", step.name).member("line", step.line);
    if (!step.method.empty()) json.member("method", step.method);
    json.member("device", step.is_on_device ? device : "cpu");
    if (!step.cpu_reason.empty()) json.member("reason", step.cpu_reason);
    json.member("shapes", step.shapes).member("ms", 1e3 * step.seconds / static_cast<double>(calls));
    json.member("gflop_per_s", billions_per_second(step.flops, step.seconds));
    json.member("gb_per_s", billions_per_second(step.bytes, step.seconds)).end_object();
  });
}

void print_profile(std::span<const StepProfile> steps, size_t calls, const std::string& device) {
  std::map<std::string, size_t> positions;
  std::vector<Group> groups;
  double seconds = 0;
  for (const StepProfile& step : steps) {
    const auto [entry, is_new] =
        positions.try_emplace(step.kind + step.method + step.shapes + step.cpu_reason, groups.size());
    if (is_new)
      groups.push_back({{.kind = step.kind,
                         .name = step.name,
                         .shapes = step.shapes,
                         .method = step.cpu_reason.empty() ? step.method : "on the CPU"}});
    Group& group = groups[entry->second];
    ++group.steps;
    group.total.seconds += step.seconds;
    group.total.flops += step.flops;
    group.total.bytes += step.bytes;
    seconds += step.seconds;
  }
  std::ranges::sort(groups, std::greater(), [](const Group& group) { return group.total.seconds; });
  std::vector<std::vector<std::string>> rows{
      {""}, {"ms", "share", "steps", "GFLOP/s", "GB/s", "op", "method", "shapes", "first"}};
  for (const auto& [total, count] : groups) {
    const auto rate = [seconds = total.seconds](double amount) {
      return amount > 0 ? fmt::format("{:.1f}", billions_per_second(amount, seconds)) : "";
    };
    rows.push_back({fmt::format("{:.3f}", 1e3 * total.seconds / static_cast<double>(calls)),
                    fmt::format("{:.1f}%", 100 * total.seconds / seconds), std::to_string(count), rate(total.flops),
                    rate(total.bytes), total.kind, total.method, total.shapes, total.name});
  }
  print_table(rows);
  if (device != "cpu") print_cpu_steps(steps);
}

}  // namespace milrun::cli
