// The usual front ends, and their description as text.

#include <algorithm>
#include <charconv>
#include <limits>
#include <string>
#include <type_traits>

#include "core/error.h"
#include "tasks/audio/mel.h"

namespace milrun::tasks {
namespace {

/// One "key=value", which is offered to each option in turn.
class Setting {
 public:
  explicit Setting(std::string_view text) {
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) fail_input("the front end's setting '{}' is not KEY=VALUE", text);
    key_ = text.substr(0, equals);
    value_ = text.substr(equals + 1);
  }

  template <class Number>
  void number(std::string_view key, Number& option) {
    if (!matches(key)) return;
    const char* const end = value_.data() + value_.size();
    const auto [stop, error] = std::from_chars(value_.data(), end, option);
    if (error == std::errc() && stop == end) return;
    fail_input("the front end's {} is '{}', not a {}number", key, value_, std::is_integral_v<Number> ? "whole " : "");
  }

  /// `names` are in the order of the type's values.
  template <class Choice>
  void choice(std::string_view key, Choice& option, const std::vector<std::string>& names) {
    if (!matches(key)) return;
    const auto found = std::ranges::find(names, value_);
    if (found == names.end()) fail_input("the front end's {} is '{}', not one of {}", key, value_, quoted_list(names));
    option = static_cast<Choice>(found - names.begin());
  }

  void require_known() const {
    if (std::ranges::find(keys_, key_) != keys_.end()) return;
    fail_input("the front end has no setting '{}'; it has {}", key_, quoted_list(keys_));
  }

 private:
  bool matches(std::string_view key) { return keys_.emplace_back(key) == key_; }

  std::string_view key_;
  std::string_view value_;
  std::vector<std::string> keys_;
};

void apply_setting(Setting setting, MelOptions& options) {
  setting.number("window", options.window);
  setting.number("hop", options.hop);
  setting.number("fft", options.fft);
  setting.choice("shape", options.shape, {"hann", "symmetric-hann", "hamming", "povey"});
  setting.choice("padding", options.padding, {"reflect", "zeros", "none"});
  setting.number("gain", options.gain);
  setting.number("preemphasis", options.preemphasis);
  setting.choice("per-frame", options.per_frame, {"no", "yes"});
  setting.number("bands", options.bands);
  setting.choice("scale", options.scale, {"slaney", "htk", "kaldi"});
  setting.number("low", options.low_hz);
  setting.number("high", options.high_hz);
  setting.choice("log", options.log, {"whisper", "add", "max"});
  setting.number("floor", options.floor);
  setting.choice("normalize", options.normalize, {"none", "mean", "mean-deviation"});
  setting.require_known();
}

MelOptions preset(std::string_view name, int bands) {
  if (name == "whisper") return MelOptions::whisper(bands);
  if (name == "parakeet") return MelOptions::parakeet(bands);
  if (name == "kaldi") return MelOptions::kaldi(bands);
  fail_input("a front end starts with 'kaldi', 'whisper', 'parakeet' or 'samples', not '{}'", name);
}

}  // namespace

MelOptions MelOptions::parakeet(int bands) {
  return {.bands = bands,
          .fft = 512,
          .shape = Shape::kSymmetricHann,
          .padding = Padding::kZeros,
          .preemphasis = 0.97,
          .log = Log::kAdd,
          .floor = 0x1p-24,
          .normalize = Normalize::kMeanAndDeviation};
}

MelOptions MelOptions::kaldi(int bands) {
  return {.bands = bands,
          .fft = 512,
          .shape = Shape::kPovey,
          .padding = Padding::kNone,
          .gain = 32768,
          .preemphasis = 0.97,
          .per_frame = true,
          .scale = Scale::kKaldi,
          .low_hz = 20,
          .log = Log::kMax,
          .floor = std::numeric_limits<float>::epsilon()};
}

MelOptions MelOptions::parse(std::string_view text, int bands) {
  std::size_t comma = text.find(',');
  MelOptions options = preset(text.substr(0, comma), bands);
  while (comma != std::string_view::npos) {
    text.remove_prefix(std::min(text.find_first_not_of(' ', comma + 1), text.size()));
    comma = text.find(',');
    apply_setting(Setting(text.substr(0, comma)), options);
  }
  return options;
}

std::int64_t MelOptions::samples_for(std::int64_t frames) const {
  return padding == Padding::kNone ? (frames - 1) * hop + window : frames * hop;
}

std::int64_t MelOptions::frames_of(std::int64_t samples) const {
  if (padding != Padding::kNone) return samples / hop;
  return samples < window ? 0 : 1 + (samples - window) / hop;
}

}  // namespace milrun::tasks
