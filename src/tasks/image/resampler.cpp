#include "tasks/image/resampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "kernels/pixel_filters.h"

namespace milrun::tasks {
namespace {

constexpr double kWholeWeight = 1 << kernels::kPixelWeightBits;

/// How many pixels to each side a filter reaches, if the image does not shrink.
double support_of(Interpolation interpolation) {
  return interpolation == Interpolation::kLanczos ? 3 : interpolation == Interpolation::kBicubic ? 2 : 1;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double weight_at(double distance, Interpolation interpolation) {
  const double x = std::abs(distance);
  if (x >= support_of(interpolation)) return 0;
  if (interpolation == Interpolation::kLanczos) return sinc(x) * sinc(x / 3);
  // Keys' cubic with a = -0.5.
  if (interpolation == Interpolation::kBicubic)
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
  return 1 - x;
}

/// The two pixels that OpenCV blends for a new one, and the share of the second.
struct Blend {
  static constexpr int kWhole = 1 << 11;

  Blend(int64_t index, const AxisScaling& axis, bool keeps_share_at_edges) {
    const double scale = 1 / (static_cast<double>(axis.scaled) / axis.extent);
    const auto place = static_cast<float>((static_cast<double>(index) + 0.5) * scale - 0.5);
    const auto before = static_cast<int64_t>(std::floor(place));
    low = std::clamp<int64_t>(before, 0, axis.source - 1);
    high = std::clamp<int64_t>(before + 1, 0, axis.source - 1);
    share = low == high && !keeps_share_at_edges ? 0 : place - std::floor(place);
    low_weight = static_cast<int>(std::lrint((1 - share) * kWhole));
    high_weight = static_cast<int>(std::lrint(share * kWhole));
  }

  int64_t low;
  int64_t high;
  float share;
  int low_weight;
  int high_weight;
};

}  // namespace

AxisFilter::AxisFilter(const AxisScaling& axis, Interpolation interpolation) {
  const double scale = axis.extent / static_cast<double>(axis.scaled);
  const double width = std::max(scale, 1.0);
  const double support = support_of(interpolation) * width;
  const bool is_nearest = interpolation == Interpolation::kNearest;
  // A multiple of four fills the kernel's vectors.
  taps = is_nearest ? 1 : std::min((static_cast<int64_t>(2 * support) + 4) / 4 * 4, axis.source);
  const int64_t count = axis.end - axis.begin;
  charge.add(count * taps * sizeof(std::int32_t) + taps * sizeof(double));
  first.resize(count);
  weights.resize(count * taps + kernels::kPixelWeightSlack);
  std::vector<double> exact;
  for (int64_t i = 0; i < count; ++i) {
    // A mirrored source has its part of a pixel at the start.
    const double start = axis.is_mirrored ? static_cast<double>(axis.source) - axis.extent : 0;
    const double centre = start + (static_cast<double>(axis.begin + i) + 0.5) * scale;
    int64_t low =
        std::clamp<int64_t>(std::llround(std::floor(is_nearest ? centre : centre - support + 0.5)), 0, axis.source - 1);
    const int64_t high = std::clamp<int64_t>(std::llround(std::floor(centre + support + 0.5)), low + 1,
                                             std::min(low + taps, axis.source));
    exact.clear();
    for (int64_t at = low; at < high; ++at)
      exact.push_back(is_nearest ? 1 : weight_at((static_cast<double>(at) - centre + 0.5) / width, interpolation));
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    if (axis.is_mirrored) {
      std::ranges::reverse(exact);
      low = axis.source - high;
    }
    const int64_t index = axis.is_mirrored ? count - 1 - i : i;
    first[index] = static_cast<std::int32_t>(std::min(low, axis.source - taps));
    std::ranges::transform(exact, &weights[index * taps + low - first[index]], [&](double weight) {
      return static_cast<std::int32_t>(std::lround(weight / total * kWholeWeight));
    });
  }
}

Resampler::Resampler(const AxisScaling& across, const AxisScaling& down, Interpolation interpolation,
                     Image::Layout layout, bool is_transposed)
    : across_(across, interpolation), down_(down, interpolation), result_(across_.size(), down_.size(), layout) {
  const AxisScaling& width = is_transposed ? down : across;
  const AxisScaling& height = is_transposed ? across : down;
  // Pillow 12 goes along the upright rows first, unless that would widen very many of them.
  const bool is_sliver = height.source > 100 * width.source && height.scaled < height.source;
  goes_down_first_ = is_sliver != is_transposed;
  recent_ = Image(goes_down_first_ ? across.source : across_.size(), down_.taps + 1, layout, 2 * Image::kMaxPixels);
  taps_.resize(down_.taps);
}

void Resampler::filter_across(const std::uint8_t* row, std::uint8_t* out) const {
  if (result_.layout() != Image::Layout::kGrayFloat)
    return kernels::filter_across(row, across_.first, across_.weights.data(), across_.taps, out);
  for (int64_t x = 0; x < across_.size(); ++x) {
    const float* levels = reinterpret_cast<const float*>(row) + across_.first[x];
    const double sum = std::inner_product(levels, levels + across_.taps, &across_.weights[x * across_.taps], 0.0);
    reinterpret_cast<float*>(out)[x] = static_cast<float>(sum / kWholeWeight);
  }
}

void Resampler::filter_down(int64_t left, int64_t right, std::uint8_t* out) {
  for (int64_t tap = 0; tap < down_.taps; ++tap)
    taps_[tap] = recent_.pixel(left, (down_.first[rows_made_] + tap) % down_.taps);
  const std::int32_t* weights = &down_.weights[rows_made_ * down_.taps];
  if (result_.layout() != Image::Layout::kGrayFloat)
    return kernels::filter_down(taps_, weights, (right - left) * Image::kPixelBytes, out);
  for (int64_t x = 0; x < right - left; ++x) {
    double sum = 0;
    for (int64_t tap = 0; tap < down_.taps; ++tap)
      sum += 1.0 * weights[tap] * reinterpret_cast<const float*>(taps_[tap])[x];
    reinterpret_cast<float*>(out)[x] = static_cast<float>(sum / kWholeWeight);
  }
}

void Resampler::add(const std::uint8_t* row) {
  const int64_t y = rows_added_++;
  if (rows_made_ == down_.size() || y < down_.first[rows_made_]) return;
  const int64_t left = across_.begin();
  const int64_t right = across_.end();
  if (goes_down_first_) {
    std::memcpy(recent_.pixel(left, y % down_.taps), row + left * Image::kPixelBytes,
                (right - left) * Image::kPixelBytes);
  } else {
    filter_across(row, recent_.pixel(0, y % down_.taps));
  }
  for (; rows_made_ < down_.size() && down_.first[rows_made_] + down_.taps == rows_added_; ++rows_made_) {
    if (goes_down_first_) {
      filter_down(left, right, recent_.pixel(left, down_.taps));
      filter_across(recent_.pixel(0, down_.taps), result_.pixel(0, rows_made_));
    } else {
      filter_down(0, across_.size(), result_.pixel(0, rows_made_));
    }
  }
}

Image resample_as_opencv(const Image& image, const AxisScaling& across, const AxisScaling& down) {
  Image result(across.end - across.begin, down.end - down.begin, image.layout());
  std::vector<Blend> columns;
  for (int64_t x = across.begin; x < across.end; ++x) columns.emplace_back(x, across, false);
  std::uint8_t* out = result.data();
  for (int64_t y = down.begin; y < down.end; ++y) {
    const Blend rows(y, down, true);
    for (const Blend& column : columns) {
      if (image.layout() == Image::Layout::kGrayFloat) {
        const auto in_row = [&](int64_t row) {
          const float* levels = image.floats() + row * image.width();
          return std::lerp(levels[column.low], levels[column.high], column.share);
        };
        *reinterpret_cast<float*>(out) = std::lerp(in_row(rows.low), in_row(rows.high), rows.share);
        out += Image::kPixelBytes;
        continue;
      }
      for (int channel = 0; channel < Image::kPixelBytes; ++channel) {
        // In quarters of a level. The shifts are those of OpenCV's 16-bit vector code.
        const auto part_of = [&](int64_t row, int weight) {
          const int sum = image.pixel(column.low, row)[channel] * column.low_weight +
                          image.pixel(column.high, row)[channel] * column.high_weight;
          return (sum >> 4) * weight >> 16;
        };
        *out++ = (part_of(rows.low, rows.low_weight) + part_of(rows.high, rows.high_weight) + 2) >> 2;
      }
    }
  }
  return result;
}

}  // namespace milrun::tasks
