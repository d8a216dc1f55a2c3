#include "diagnose/plot.h"

#include <algorithm>
#include <cmath>

#include "diagnose/wording.h"

namespace milrun::diagnose {
namespace {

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
    const double limit = range_.y(std::log10(kLargestHalf));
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
    int step = 1;
    for (int i = 0; last_position_ / step > 12; ++i) step = i % 3 == 1 ? step / 2 * 5 : step * 2;
    for (int position = 0; position <= last_position_; position += step)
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
    const bool is_half = tensor.dtype == DType::kFp16;
    const std::string_view plain = is_half ? "half" : "single";
    const std::optional<double> snr_db = tensor.values.snr_db();
    const double radius = report_.tensors.size() > 400 ? 2 : 3.5;
    const auto dot = [&](std::string_view style, double y) {
      add(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"/>)", style, x(tensor.site.position), y, radius);
    };
    add("<g><title>{}\n{}\npeak {}, accuracy {}</title>", escape_html(title(tensor.site)),
        escape_html(place(tensor.site)), number(tensor.peak), accuracy(tensor.values));
    if (tensor.peak > 0) dot(is_half && tensor.peak > kLargestHalf ? "bad" : plain, range_.y(std::log10(tensor.peak)));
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

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

std::string plot(const Report& report) { return Plot(report).draw(); }

}  // namespace milrun::diagnose
