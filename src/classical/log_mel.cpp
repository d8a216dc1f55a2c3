#include "classical/log_mel.h"

#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "classical/distances.h"
#include "core/made_once.h"

namespace milrun::classical {
namespace {

constexpr double kSampleRate = 16000;
constexpr int64_t kWindow = 400;
constexpr int64_t kHop = 160;
constexpr int64_t kFftSize = 512;
constexpr int64_t kBins = kFftSize / 2 + 1;
constexpr int64_t kFrames = 96;
constexpr int64_t kBands = 64;
constexpr int64_t kSamples = (kFrames - 1) * kHop + kWindow;
constexpr double kLowestHertz = 125;
constexpr double kHighestHertz = 7500;
constexpr double kLogOffset = 0.01;

using Spectrum = std::array<std::complex<double>, kFftSize>;

double mel_of(double hertz) { return 1127 * std::log1p(hertz / 700); }

struct MelTables {
  MelTables() {
    constexpr double kTurn = 2 * std::numbers::pi;
    for (int i = 0; i < kWindow; ++i) hann[i] = 0.5 - 0.5 * std::cos(kTurn * i / kWindow);
    for (int i = 0; i < kFftSize / 2; ++i) twiddles[i] = std::polar(1.0, -kTurn * i / kFftSize);
    const double spacing = (mel_of(kHighestHertz) - mel_of(kLowestHertz)) / (kBands + 1);
    for (int band = 0; band < kBands; ++band) {
      const double centre = mel_of(kLowestHertz) + (band + 1) * spacing;
      for (int bin = 0; bin < kBins; ++bin)
        triangles[band][bin] = std::max(0.0, 1 - std::abs(mel_of(bin * kSampleRate / kFftSize) - centre) / spacing);
    }
  }

  std::array<double, kWindow> hann{};
  std::array<std::complex<double>, kFftSize / 2> twiddles;
  std::array<std::array<double, kBins>, kBands> triangles{};
};

MelTables make_mel_tables() { return {}; }

/// Stockham's radix-2 FFT, which needs no reordering. libmilrun links no FFT library.
Spectrum transform(Spectrum from, const MelTables& tables) {
  Spectrum to;
  for (int64_t half = kFftSize / 2, stride = 1; half > 0; half /= 2, stride *= 2) {
    for (int64_t i = 0; i < half; ++i) {
      for (int64_t j = 0; j < stride; ++j) {
        const auto first = from[stride * i + j];
        const auto second = from[stride * (i + half) + j];
        to[stride * 2 * i + j] = first + second;
        to[stride * (2 * i + 1) + j] = (first - second) * tables.twiddles[i * stride];
      }
    }
    from = to;
  }
  return from;
}

void add_frame(const double* samples, const MelTables& tables, double* bands) {
  Spectrum frame{};
  for (int i = 0; i < kWindow; ++i) frame[i] = samples[i] * tables.hann[i];
  frame = transform(frame, tables);
  std::array<double, kBins> magnitudes{};
  for (int bin = 0; bin < kBins; ++bin) magnitudes[bin] = std::sqrt(std::norm(frame[bin]));
  for (int band = 0; band < kBands; ++band)
    bands[band] = std::log(sum_terms(magnitudes.data(), tables.triangles[band].data(), kBins, kProduct) + kLogOffset);
}

}  // namespace

Columns VggishLogMel::run(const Batch& batch) const {
  const MelTables& tables = made_once<make_mel_tables>();
  const Tensor sound = dense_numbers(batch.required(0));
  if (row_size(sound) != kSamples) fail_input("it takes {} samples, and is given {}", kSamples, row_size(sound));
  Tensor bands(DType::kFp64, {batch.rows, 1, kFrames, kBands});
  parallel_for(batch.threads, batch.rows * kFrames, [&](int64_t frame) {
    add_frame(&elements<double>(sound)[frame / kFrames * kSamples + frame % kFrames * kHop], tables,
              &elements<double>(bands)[frame * kBands]);
  });
  return {{FeatureKind::kArray, bands}};
}

}  // namespace milrun::classical
