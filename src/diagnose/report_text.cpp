// The report of `check` as text for a terminal, and the phrases that all reports share.
#include "diagnose/report_text.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

#include "core/table.h"
#include "diagnose/report.h"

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

std::string headroom(double peak) { return peak > kLargestFp16 ? "none" : number(kLargestFp16 / peak) + "x"; }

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

// The report of `check`.

namespace {

/// A deep model repeats a fault in every layer, so the text shows only this many of each kind.
constexpr int kShownAlike = 3;

void add_findings(const Report& report, std::vector<std::string>& lines) {
  std::map<std::pair<Severity, std::string_view>, int> counts;
  int left_out = 0;
  for (const Finding& finding : report.findings) {
    if (++counts[{finding.severity, finding.kind}] > (finding.severity == Severity::kFault ? kShownAlike : 1)) {
      ++left_out;
      continue;
    }
    const std::string where = place(finding.site);
    if (!lines.empty()) lines.emplace_back();
    lines.push_back(fmt::format("{}: {}{}", to_string(finding.severity), finding.headline(),
                                where.empty() ? "" : fmt::format(" ({})", where)));
    add_paragraph(lines, finding.message, 2);
    if (!finding.input_set.empty()) lines.push_back("  First seen with: " + finding.input_set);
    if (finding.severity != Severity::kNote) add_paragraph(lines, "Remedy: " + finding.remedy, 2);
  }
  if (left_out > 0)
    lines.insert(lines.end(), {"", fmt::format("{} more like these; --json and --html list all.", left_out)});
}

}  // namespace

std::string_view to_string(Severity severity) {
  if (severity == Severity::kFault) return "fault";
  return severity == Severity::kWarning ? "warning" : "note";
}

std::string Finding::headline() const {
  constexpr std::pair<std::string_view, std::string_view> kPhrases[] = {{"nan", "NaN in"},
                                                                        {"underflow", "underflow before"},
                                                                        {"epsilon", "lost epsilon in"},
                                                                        {"zero", "zero before"},
                                                                        {"constant", "non-finite"},
                                                                        {"accuracy", "loss of accuracy in"},
                                                                        {"decision", "differing decision in"},
                                                                        {"failure", "failure after"}};
  for (const auto& [known, phrase] : kPhrases) {
    if (known == kind) return fmt::format("{} {}", phrase, title(site));
  }
  return fmt::format("{} in {}", kind, title(site));
}

size_t Report::count(Severity severity) const { return std::ranges::count(findings, severity, &Finding::severity); }

std::string Report::verdict() const {
  const size_t faults = count(Severity::kFault);
  const size_t warnings = count(Severity::kWarning);
  return fmt::format("{}{} in {}", faults == 0 ? "No fault" : counted(faults, "fault"),
                     warnings == 0 ? "" : " and " + counted(warnings, "warning"), counted(input_sets, "input set"));
}

std::string Report::shared_loss() const {
  if (lost_constants.empty()) return {};
  const int64_t others = std::ssize(lost_constants) - 1;
  return fmt::format(
      "fp16 has lost {}{}. The fp32 run reads the same file and shares that loss, so the outputs may be far less "
      "accurate against the source model than these figures say.",
      title(lost_constants.front()), others > 0 ? " and " + counted(others, "other constant") : "");
}

std::vector<std::string> to_lines(const Report& report) {
  std::vector<std::string> lines;
  add_findings(report, lines);
  if (!report.remedy_code.empty()) {
    lines.insert(lines.end(), {"",
                               fmt::format("To keep {} in fp32, give ct.convert this compute_precision:",
                                           counted(std::ssize(report.ops_to_keep), "op")),
                               ""});
    lines.insert(lines.end(), report.remedy_code.begin(), report.remedy_code.end());
  }

  std::vector<std::vector<std::string>> rows{{"headroom", "peak", "tensor", "place"}};
  for (const size_t i : report.least_headroom) {
    const TensorReport& tensor = report.tensors[i];
    rows.push_back({headroom(tensor.peak), number(tensor.peak), title(tensor.site), place(tensor.site)});
  }
  add_table(lines, "Least headroom below 65504:", rows);
  rows = {{"by", "to", "tensor", "place"}};
  for (const size_t i : report.largest_falls) {
    const TensorReport& tensor = report.tensors[i];
    rows.push_back(
        {fmt::format("{:.1f} dB", tensor.fall_db), accuracy(tensor.values), title(tensor.site), place(tensor.site)});
  }
  add_table(lines, "Where accuracy falls most:", rows);
  rows = {{"accuracy", "peak", "largest error", "output"}};
  if (report.input_sets > 1) rows[0].emplace_back("worst input");
  for (size_t i = 0; i < report.outputs.size(); ++i) {
    const TensorReport& output = report.outputs[i];
    const WorstCall& worst = report.worst_calls[i];
    const std::string error = output.values.snr_db() ? number(output.values.largest_error) : "-";
    rows.push_back({accuracy(output.values), number(output.peak), error, output.site.name});
    if (report.input_sets > 1)
      rows.back().push_back(fmt::format("{} with {}", accuracy(worst.values), worst.input_set));
  }
  add_table(lines, "Outputs, in fp16 against fp32:", rows);
  if (!report.lost_constants.empty()) add_paragraph(lines, report.shared_loss(), 2);
  lines.insert(lines.end(), {"", std::string(kCaveat), report.verdict() + "."});
  return lines;
}

}  // namespace milrun::diagnose
