// The report as HTML. All text reaches the page through `element`, which escapes it.
#include <algorithm>

#include "diagnose/plot.h"
#include "diagnose/report.h"
#include "diagnose/wording.h"

namespace milrun::diagnose {
namespace {

constexpr size_t kOpenFindings = 4;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6779; --paper: #fff; --tint: #f4f6f9; --rule: #dde2ea;
  --fault: #c62828; --warning: #a86400; --note: #5d6779; --good: #1b7a43; --half: #2563c9; --single: #1b9a76 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --dim: #9aa4b5; --paper: #14181f; --tint: #1d232d;
  --rule: #323a48; --fault: #ff7b72; --warning: #e3b341; --note: #9aa4b5; --good: #56d364; --half: #6cabff } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1040px;
  margin: 28px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0; color: var(--good) } h1.failed { color: var(--fault) }
h2 { font-size: 18px; margin: 28px 0 8px } h3 { font-size: 15px; margin: 0 } p { margin: 4px 0 }
.dim { color: var(--dim) } summary { cursor: pointer; margin: 12px 0; color: var(--dim) }
article { background: var(--tint); border-left: 4px solid var(--own); padding: 10px 14px; margin: 10px 0 }
article b { color: var(--own); margin-right: 8px; text-transform: capitalize }
.fault { --own: var(--fault) } .warning { --own: var(--warning) } .note { --own: var(--note) }
pre { background: var(--tint); padding: 12px 14px; overflow: auto; max-height: 340px; font-size: 13px; user-select: all }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th { color: var(--dim); font-weight: 500 }
th, td { text-align: left; padding: 4px 16px 4px 0; border-bottom: 1px solid var(--rule) }
:is(th, td):nth-child(n + 3) { text-align: right; white-space: nowrap; width: 70px }
td:first-child { width: 28% }
svg { display: block; margin-top: 20px } svg text { font-size: 12px; fill: var(--dim) }
svg .heading { font-size: 14px; font-weight: 600; fill: var(--ink) } svg .alarm { fill: var(--fault) }
.end { text-anchor: end } .middle { text-anchor: middle }
.grid { stroke: var(--rule) } .limit { stroke: var(--fault) } .beyond { fill: var(--fault); opacity: .07 }
.mark { stroke: var(--fault); stroke-dasharray: 4 3; stroke-width: 1.5 }
.half { --dot: var(--half) } .single { --dot: var(--single) } .bad { --dot: var(--fault) }
circle { fill: var(--dot); opacity: .75 } g:hover circle { stroke: var(--ink); stroke-width: 3; opacity: 1 }
.legend span { margin-right: 18px } .legend span::before { content: "\25CF\A0"; color: var(--dot) }
</style>
)";

std::string element(std::string_view tag, std::string_view text, std::string_view style = "") {
  return fmt::format("<{0}{1}>{2}</{0}>", tag, style.empty() ? "" : fmt::format(R"( class="{}")", style),
                     escape_html(text));
}

std::string card(const Finding& finding, size_t index) {
  std::string where = place(finding.site);
  if (!finding.input_set.empty())
    where += fmt::format("{}first seen with {}", where.empty() ? "" : "; ", finding.input_set);
  return fmt::format("<article id=\"finding-{}\" class=\"{}\"><h3>{} {}</h3>{}{}{}</article>\n", index,
                     to_string(finding.severity), element("b", to_string(finding.severity)),
                     element("span", finding.headline()), element("p", where, "dim"), element("p", finding.message),
                     finding.severity == Severity::kNote ? "" : element("p", "Remedy: " + finding.remedy));
}

std::string cards(const Report& report) {
  const size_t count = report.findings.size();
  const size_t open = std::min({count, kOpenFindings, report.count(Severity::kFault) + 1});
  std::string html = count == 0 ? "" : element("h2", "Findings");
  for (size_t i = 0; i < count; ++i) {
    if (i == open) html += "<details>" + element("summary", fmt::format("{} more", count - open));
    html += card(report.findings[i], i);
  }
  return open < count ? html + "</details>\n" : html;
}

std::string row(std::string_view tag, std::initializer_list<std::string> cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += element(tag, cell);
  return html + "</tr>\n";
}

std::string table(const std::vector<TensorReport>& tensors) {
  std::string html = "<table>" + row("th", {"Tensor", "Place", "Peak", "Headroom", "Accuracy", "Fall"});
  for (const TensorReport& tensor : tensors) {
    const bool is_limited = tensor.dtype == DType::kFp16 && tensor.peak > 0;
    html +=
        row("td", {title(tensor.site), place(tensor.site), number(tensor.peak), is_limited ? headroom(tensor.peak) : "",
                   accuracy(tensor.values), tensor.fall_db >= 1 ? fmt::format("{:.1f} dB", tensor.fall_db) : ""});
  }
  return html + "</table>\n";
}

std::string ranking(const Report& report, std::string_view heading, const std::vector<size_t>& positions) {
  std::vector<TensorReport> tensors(positions.size());
  std::ranges::transform(positions, tensors.begin(), [&](size_t i) { return report.tensors[i]; });
  return tensors.empty() ? "" : element("h2", heading) + table(tensors);
}

}  // namespace

std::string to_html(const Report& report) {
  std::string html = std::string(kHead) + element("title", "milrun check: " + report.model) + "\n<body>\n";
  html += element("h1", report.verdict(), report.count(Severity::kFault) > 0 ? "failed" : "");
  html += element("p", fmt::format("{}, function '{}'", report.model, report.function), "dim");
  html += plot(report) + R"(<p class="legend dim">)" + element("span", "declared fp16", "half") +
          element("span", "declared fp32", "single") + element("span", "beyond fp16, infinite or NaN", "bad") +
          "Point at a dot for its op.</p>\n" + cards(report);
  if (!report.remedy_code.empty()) {
    std::string code;
    for (const std::string& line : report.remedy_code) code += line + '\n';
    html += element("h2", fmt::format("To keep {} in fp32", counted(std::ssize(report.ops_to_keep), "op"))) +
            element("p", "Give ct.convert this compute_precision.") + element("pre", code);
  }
  html += ranking(report, "Least headroom below 65504", report.least_headroom);
  html += ranking(report, "Where accuracy falls most", report.largest_falls);
  html += element("h2", "Outputs") + table(report.outputs);
  for (size_t i = 0; i < report.outputs.size() && report.input_sets > 1; ++i) {
    const WorstCall& worst = report.worst_calls[i];
    html += element("p", fmt::format("The worst input for '{}' is {}: {}.", report.outputs[i].site.name,
                                     worst.input_set, accuracy(worst.values)));
  }
  if (!report.lost_constants.empty()) html += element("p", report.shared_loss());
  html += "<details>" + element("summary", "All " + counted(std::ssize(report.tensors), "tensor")) +
          table(report.tensors) + "</details>\n";
  return html + element("p", kCaveat, "dim") + "\n</body>\n</html>\n";
}

}  // namespace milrun::diagnose
