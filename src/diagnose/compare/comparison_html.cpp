// The report of `compare` as one HTML page, with an inline SVG plot of quality against size.
#include <algorithm>
#include <cmath>
#include <filesystem>

#include "diagnose/compare/comparison_text.h"
#include "diagnose/html.h"
#include "diagnose/report_text.h"

namespace milrun::diagnose {
namespace {

constexpr std::string_view kComparisonStyle = R"(
h1.plain { color: var(--ink) } p.failed { color: var(--fault) } table { margin: 12px 0 }
td:not(:first-child, :last-child), th { white-space: nowrap }
.reference { --dot: var(--dim) } .candidate { --dot: var(--half) } .failed { --dot: var(--fault) }
circle { opacity: 1 }
svg .name { font-size: 13px; fill: var(--ink); stroke: var(--paper); stroke-width: 7; paint-order: stroke }
.level { stroke: var(--dim); stroke-dasharray: 4 3 } .limit { stroke-dasharray: 4 3 } .leader { stroke: var(--dim) }
)";

struct Dot {
  std::string name;
  double size = 0;
  double value = 0;
  std::string_view style;
};

struct Chart {
  std::string_view measure;
  std::string_view unit;
  std::vector<Dot> dots;
  std::optional<double> reference;  ///< Its level, if it has one.
  std::optional<double> limit;
};

/// Of the best measure that there is: accuracy, agreement, or dB.
Chart chart_of(const Comparison& comparison) {
  // An exact candidate would otherwise squeeze the rest into a corner.
  constexpr double kHighestDb = 100;
  const auto in_percent = [](std::optional<double> share) { return share ? std::optional(100 * *share) : share; };
  const std::vector<Candidate>& candidates = comparison.candidates;
  const bool has_accuracy =
      std::ranges::any_of(candidates, [](const Candidate& each) { return each.accuracy.total > 0; });
  const bool has_agreement =
      std::ranges::any_of(candidates, [](const Candidate& each) { return each.agreement().total > 0; });
  Chart chart{"SNR", " dB", {}, std::nullopt, comparison.min_snr_db};
  if (has_agreement) chart = {"Agreement", "%", {}, 100, in_percent(comparison.min_agreement)};
  if (has_accuracy) chart = {"Accuracy", "%", {}, in_percent(comparison.reference.accuracy.fraction())};
  const auto add = [&](const Measured& model, std::optional<double> value, std::string_view style) {
    if (model.size_bytes && value)
      chart.dots.push_back({model.name, static_cast<double>(*model.size_bytes), *value, style});
  };
  add(comparison.reference, chart.reference, "reference");
  for (const Candidate& candidate : candidates) {
    std::optional<double> value = in_percent((has_accuracy ? candidate.accuracy : candidate.agreement()).fraction());
    if (!has_accuracy && !has_agreement && candidate.snr_db()) value = std::min(*candidate.snr_db(), kHighestDb);
    add(candidate, value, candidate.failures.empty() ? "candidate" : "failed");
  }
  if (chart.limit && !(std::abs(*chart.limit) <= kExactDb)) chart.limit.reset();
  return chart;
}

/// Round numbers that cover a range, and where they lie in the plot.
struct Axis {
  Axis(double least, double most, double from, double to) : from(from), to(to) {
    constexpr double kTicks = 6;
    const double rough = std::max(most - least, 1.0) / kTicks;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    high = std::ceil(most / step) * step;
    low = std::min(std::floor(least / step) * step, high - step);
  }

  double at(double value) const { return from + (value - low) / (high - low) * (to - from); }
  int ticks() const { return static_cast<int>(std::lround((high - low) / step)); }

  double from;
  double to;
  double step = 1;
  double low = 0;
  double high = 1;
};

/// Each name goes beside its dot, or as far below as it must to keep clear of the other names and dots.
std::string draw_dots(const Chart& chart, const Axis& across, const Axis& up) {
  constexpr double kLetterWidth = 7.2;
  constexpr double kLineHeight = 17;
  constexpr double kGap = 11;
  struct Taken {
    double left, right, y;
  };
  std::vector<Taken> taken;
  taken.reserve(2 * chart.dots.size());
  for (const Dot& dot : chart.dots)
    taken.push_back({across.at(dot.size) - 6, across.at(dot.size) + 6, up.at(dot.value)});
  std::string svg;
  for (const Dot& dot : chart.dots) {
    const double x = across.at(dot.size);
    const double y = up.at(dot.value);
    const std::filesystem::path path = std::filesystem::path(dot.name) / "";
    std::string name = path.parent_path().filename().string();
    const auto ends_alike = [&](const Dot& other) { return other.name.find(name) != std::string::npos; };
    if (std::ranges::count_if(chart.dots, ends_alike) > 1) name = dot.name;
    const double width = kLetterWidth * static_cast<double>(name.size());
    const bool is_left = x + kGap + width > across.to && x - kGap - width > 0;
    const double edge = is_left ? x - kGap : x + kGap;
    Taken own{is_left ? edge - width : edge, is_left ? edge : edge + width, y};
    const double away = y > (up.from + up.to) / 2 ? -kLineHeight : kLineHeight;
    while (std::ranges::any_of(taken, [&](const Taken& other) {
      return other.left < own.right && own.left < other.right && std::abs(other.y - own.y) < kLineHeight - 3;
    }))
      own.y += away;
    taken.push_back(own);
    svg += fmt::format(R"(<g class="{}"><title>{}: {}, {}{}</title>)", dot.style, escape_html(dot.name),
                       file_size(dot.size), number(dot.value), chart.unit);
    if (own.y != y) svg += fmt::format(R"(<path class="leader" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x, y, edge, own.y);
    svg += fmt::format(
               R"(<circle cx="{:.1f}" cy="{:.1f}" r="6"/><text class="name{}" x="{:.1f}" y="{:.1f}">{}</text></g>)", x,
               y, is_left ? " end" : "", edge, own.y + 4, escape_html(name)) +
           '\n';
  }
  return svg;
}

std::string draw_chart(const Chart& chart) {
  if (chart.dots.empty()) return "";
  const auto [lowest, highest] = std::ranges::minmax(chart.dots, {}, &Dot::value);
  const Axis across(0, std::ranges::max(chart.dots, {}, &Dot::size).size, 64, 1000);
  const Axis up(std::min({lowest.value, chart.limit.value_or(lowest.value), chart.reference.value_or(lowest.value)}),
                std::max({highest.value, chart.limit.value_or(0), chart.reference.value_or(0)}), 360, 40);
  std::string svg = fmt::format(
      R"(<svg viewBox="0 0 1040 410" role="img" aria-label="{0} against size"><text class="heading" x="{1}" y="18">{0} against size</text>)",
      chart.measure, across.from);
  const auto level = [&](std::string_view style, double value) {
    svg += fmt::format(R"(<path class="{}" d="M{} {:.1f}H{}"/>)", style, across.from, up.at(value), across.to);
  };
  for (int tick = 0; tick <= up.ticks(); ++tick) {
    const double value = up.low + tick * up.step;
    level("grid", value);
    svg += fmt::format(R"(<text class="end" x="{}" y="{:.1f}">{:g}{}</text>)", across.from - 10, up.at(value) + 4,
                       value, chart.unit);
  }
  for (int tick = 0; tick <= across.ticks(); ++tick) {
    const double size = across.low + tick * across.step;
    svg += fmt::format(R"(<text class="middle" x="{:.1f}" y="{}">{}</text>)", across.at(size), up.from + 22,
                       file_size(size));
  }
  svg += fmt::format(R"(<text class="middle" x="532" y="{}">size on disk</text>)", up.from + 44);
  if (chart.reference) level("level", *chart.reference);
  if (chart.limit) level("limit", *chart.limit);
  return svg + '\n' + draw_dots(chart, across, up) + "</svg>\n";
}

std::string html_table(const Table& rows) {
  if (rows.size() < 2) return "";
  std::string html = "<table>";
  for (const std::vector<std::string>& row : rows) html += table_row(&row == rows.data() ? "th" : "td", row);
  return html + "</table>\n";
}

std::string section_of(const Candidate& candidate, size_t input_sets) {
  const Sparing& sparing = candidate.sparing;
  std::string html = element("h2", candidate.name) + html_table(table_of_outputs(candidate, input_sets));
  if (!candidate.unmatched.empty()) html += element("p", "Without a counterpart: " + quoted_list(candidate.unmatched));
  if (sparing.layers.empty()) {
    const Table falls = table_of_falls(candidate);
    return falls.size() < 2 ? html : html + element("p", "Where accuracy falls most:") + html_table(falls);
  }
  html += element("p", fmt::format("The layers that cost the outputs most, {}:", describe_layers(sparing))) +
          html_table(table_of_layers(sparing));
  for (const std::string& sentence : describe_sparing(sparing)) html += element("p", sentence);
  std::string code;
  for (const std::string& line : sparing.code) code += line + '\n';
  return code.empty() ? html : html + element("pre", code);
}

}  // namespace

std::string to_html(const Comparison& comparison) {
  std::string html = page_start("milrun compare: " + comparison.reference.name, kComparisonStyle);
  html += element("h1", verdict(comparison),
                  comparison.count_failed() > 0 ? "failed"
                  : comparison.has_limits()     ? ""
                                                : "plain");
  html += element("p", "against " + comparison.reference.name, "dim");
  html += draw_chart(chart_of(comparison)) + html_table(table_of_models(comparison));
  for (const Candidate& candidate : comparison.candidates) {
    for (const std::string& failure : candidate.failures)
      html += element("p", fmt::format("{} failed: {}.", candidate.name, failure), "failed");
  }
  for (const std::string& sentence : describe_method(comparison)) html += element("p", sentence, "dim");
  for (const Candidate& candidate : comparison.candidates) html += section_of(candidate, comparison.input_sets);
  return html + std::string(kPageEnd);
}

}  // namespace milrun::diagnose
