// The report of `check` as one HTML page, with an inline SVG plot.
#include <algorithm>
#include <cmath>

#include "diagnose/html.h"
#include "diagnose/report.h"
#include "diagnose/report_text.h"

namespace milrun::diagnose {
namespace {

constexpr size_t kOpenFindings = 4;

constexpr std::string_view kReportStyle = R"(
article { background: var(--tint); border-left: 4px solid var(--own); padding: 10px 14px; margin: 10px 0 }
article b { color: var(--own); margin-right: 8px; text-transform: capitalize }
.fault { --own: var(--fault) } .warning { --own: var(--warning) } .note { --own: var(--note) }
:is(th, td):nth-child(n + 3) { text-align: right; white-space: nowrap; width: 70px }
td:first-child { width: 28% }
.mark { stroke: var(--fault); stroke-dasharray: 4 3; stroke-width: 1.5 }
.half { --dot: var(--half) } .single { --dot: var(--single) } .bad { --dot: var(--fault) }
.legend span { margin-right: 18px } .legend span::before { content: "\25CF\A0"; color: var(--dot) }
)";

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

std::string table(const std::vector<TensorReport>& tensors) {
  std::string html = "<table>" + table_row("th", {"Tensor", "Place", "Peak", "Headroom", "Accuracy", "Fall"});
  for (const TensorReport& tensor : tensors) {
    const bool is_limited = tensor.dtype == DType::kFp16 && tensor.peak > 0;
    html += table_row(
        "td", {title(tensor.site), place(tensor.site), number(tensor.peak), is_limited ? headroom(tensor.peak) : "",
               accuracy(tensor.values), tensor.fall_db >= 1 ? fmt::format("{:.1f} dB", tensor.fall_db) : ""});
  }
  return html + "</table>\n";
}

std::string ranking(const Report& report, std::string_view heading, const std::vector<size_t>& positions) {
  std::vector<TensorReport> tensors(positions.size());
  std::ranges::transform(positions, tensors.begin(), [&](size_t i) { return report.tensors[i]; });
  return tensors.empty() ? "" : element("h2", heading) + table(tensors);
}

// The plot's geometry, in the units of its view box.
constexpr double kWidth = 1040;
constexpr double kLeft = 58;
constexpr double kRight = kWidth - 10;
constexpr double kMargin = 10;

/// One chart: where it is, and the values at its edges.
struct Panel {
  double top;
  double bottom;
  double low;
  double high;

  double y(double value) const { return bottom - (std::clamp(value, low, high) - low) / (high - low) * (bottom - top); }
};

/// An SVG element with two charts, of the range and of the accuracy of each tensor along the program.
class Plot {
 public:
  explicit Plot(const Report& report) : report_(report) {
    for (const TensorReport& tensor : report.tensors) {
      last_position_ = std::max(last_position_, tensor.site.position);
      if (tensor.peak > 0) range_.high = std::clamp(std::ceil(std::log10(tensor.peak) + 0.2), range_.high, 14.0);
      if (tensor.peak > 0) range_.low = std::clamp(std::floor(std::log10(tensor.peak) / 2) * 2, -10.0, range_.low);
    }
  }

  std::string draw() && {
    add(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Range and accuracy along the program">)", kWidth,
        accuracy_.bottom + 42);
    draw_axes();
    draw_faults();
    for (const TensorReport& tensor : report_.tensors) draw_tensor(tensor);
    return std::move(svg_) + "</svg>";
  }

 private:
  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    svg_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  double x(int position) const { return kLeft + kMargin + (kRight - kLeft - 2 * kMargin) * position / last_position_; }

  void draw_level(double y, std::string_view style, std::string_view label) {
    add(R"(<path class="{}" d="M{} {:.1f}H{}"/><text class="end" x="{}" y="{:.1f}">{}</text>)", style, kLeft, y, kRight,
        kLeft - 8, y + 4, label);
  }

  void draw_axes() {
    const double limit = range_.y(std::log10(kLargestFp16));
    add(R"(<rect class="beyond" x="{}" y="{}" width="{}" height="{:.1f}"/>)", kLeft, range_.top, kRight - kLeft,
        limit - range_.top);
    for (auto exponent = static_cast<int>(range_.low); exponent <= range_.high; exponent += 2)
      draw_level(range_.y(exponent), "grid", exponent == 0 ? "1" : fmt::format("1e{}", exponent));
    draw_level(limit, "limit", "");
    add(R"(<text class="end alarm" x="{}" y="{:.1f}">fp16 ends at 65504</text>)", kRight, range_.top - 10);
    for (int db = 0; db <= accuracy_.high; db += 20)
      draw_level(accuracy_.y(db), "grid", fmt::format("{}{} dB", db, db == accuracy_.high ? "+" : ""));
    add(R"(<text class="heading" x="{}" y="{}">Range: the largest magnitude in fp32</text>)", kLeft, range_.top - 10);
    add(R"(<text class="heading" x="{}" y="{}">Accuracy: fp16 against fp32</text>)", kLeft, accuracy_.top - 10);
    // The ticks are 1, 2, 5, 10, 20, ... ops apart.
    int spacing = 1;
    for (int i = 0; last_position_ / spacing > 12; ++i) spacing = i % 3 == 1 ? spacing / 2 * 5 : spacing * 2;
    for (int position = 0; position <= last_position_; position += spacing)
      add(R"(<text class="middle" x="{:.1f}" y="{}">{}</text>)", x(position), accuracy_.bottom + 18, position);
    add(R"(<text class="middle" x="{}" y="{}">ops, in the program's order</text>)", (kLeft + kRight) / 2,
        accuracy_.bottom + 38);
  }

  void draw_faults() {
    for (size_t i = 0; i < report_.count(Severity::kFault); ++i) {
      const Site& site = report_.findings[i].site;
      for (const Panel& panel : {range_, accuracy_})
        add(R"(<a href="#finding-{}"><path class="mark" d="M{:.1f} {}V{}"/></a>)", i, x(site.position), panel.top,
            panel.bottom);
      if (i > 0) continue;
      const bool is_right = site.position > last_position_ / 2;
      add(R"(<text class="alarm{}" x="{:.1f}" y="{}">first fault: {}</text>)", is_right ? " end" : "",
          x(site.position) + (is_right ? -6 : 6), range_.bottom + 18, escape_html(site.op));
    }
  }

  void draw_tensor(const TensorReport& tensor) {
    const bool is_fp16 = tensor.dtype == DType::kFp16;
    const std::string_view plain = is_fp16 ? "half" : "single";
    const std::optional<double> snr_db = tensor.values.snr_db();
    const double radius = report_.tensors.size() > 400 ? 2 : 3.5;
    const auto dot = [&](std::string_view style, double y) {
      add(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"/>)", style, x(tensor.site.position), y, radius);
    };
    add("<g><title>{}\n{}\npeak {}, accuracy {}</title>", escape_html(title(tensor.site)),
        escape_html(place(tensor.site)), number(tensor.peak), accuracy(tensor.values));
    if (tensor.peak > 0) dot(is_fp16 && tensor.peak > kLargestFp16 ? "bad" : plain, range_.y(std::log10(tensor.peak)));
    dot(snr_db ? plain : "bad", accuracy_.y(snr_db.value_or(0)));
    add("</g>");
  }

  const Report& report_;
  int last_position_ = 1;
  Panel range_{26, 250, -2, 6};
  Panel accuracy_{304, 464, 0, 80};
  std::string svg_;
};

}  // namespace

std::string to_html(const Report& report) {
  std::string html = page_start("milrun check: " + report.model, kReportStyle);
  html += element("h1", report.verdict(), report.count(Severity::kFault) > 0 ? "failed" : "");
  html += element("p", fmt::format("{}, function '{}'", report.model, report.function), "dim");
  html += Plot(report).draw() + R"(<p class="legend dim">)" + element("span", "declared fp16", "half") +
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
  return html + element("p", kCaveat, "dim") + std::string(kPageEnd);
}

}  // namespace milrun::diagnose
