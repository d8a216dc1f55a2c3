#include "diagnose/wording.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "core/table.h"

namespace milrun::diagnose {

std::string number(double value) {
  const double magnitude = std::abs(value);
  return magnitude >= 100 && magnitude < 1e6 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string accuracy(const Difference& values) {
  const std::optional<double> snr_db = values.snr_db();
  if (!snr_db) return values.nans > 0 ? "has NaN" : "has inf";
  return values.noise == 0 ? "exact" : fmt::format("{:.1f} dB", *snr_db);
}

std::string headroom(double peak) { return peak > kLargestHalf ? "none" : number(kLargestHalf / peak) + "x"; }

std::string title(const Site& site) { return site.name.empty() ? site.op : fmt::format("{} '{}'", site.op, site.name); }

std::string position(const Site& site) {
  if (site.line > 0) return fmt::format("line {}", site.line);
  return site.position > 0 ? fmt::format("op {}", site.position) : "";
}

std::string place(const Site& site) {
  const std::string where = position(site);
  return where + (where.empty() || site.scope.empty() ? "" : ", ") + site.scope;
}

void add_paragraph(std::vector<std::string>& lines, std::string_view text, int indent) {
  const size_t width = 110 - indent;
  while (!text.empty()) {
    size_t end = text.size() <= width ? text.size() : text.rfind(' ', width);
    if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    lines.push_back(std::string(indent, ' ').append(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

void add_table(std::vector<std::string>& lines, std::string heading,
               const std::vector<std::vector<std::string>>& rows) {
  if (rows.size() < 2) return;
  if (!lines.empty()) lines.emplace_back();
  lines.push_back(std::move(heading));
  std::ranges::move(format_table(rows, 2), std::back_inserter(lines));
}

}  // namespace milrun::diagnose
