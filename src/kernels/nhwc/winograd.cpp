// 3 by 3 convolution by Winograd's method. With tiles of 2 by 2 outputs, each output takes 4 multiplications and not 9;
// with tiles of 4 by 4, it takes 2.25. The larger tiles magnify rounding errors tenfold, so only fp32 can afford them.
//
// Each tile of inputs is transformed to points, and so is each filter, once. For each point, one GEMM multiplies
// [tiles, channels] by the filters. The sums of a tile are then transformed back to its outputs. A thread does all of
// that for a band of tiles, in L2. In three dimensions, the taps along the depth count as further channels.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/packing.h"
#include "kernels/nhwc/methods.h"
#include "kernels/nhwc/winograd_transforms.h"
#include "kernels/prepack.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// The output channels whose sums are held at a time.
constexpr int64_t kHeldChannels = 64;
/// Added to the stride between points, so that those of a tile fall in different cache sets.
constexpr int64_t kPointGap = 16;

/// The transformed filters, prepacked.
struct PointFilters {
  std::shared_ptr<std::byte> memory;
  std::vector<PackedPanels> points;
  /// For int16. The equalization of each channel of each depth tap, for the activations.
  std::vector<float> factors;
  /// [block, point]: what one unit of an activation's squared scale adds to the noise of a tile, in a mean channel.
  std::vector<double> noise_shares;
  bool is_finite = true;
};

/// [output channel, window]. It is made only if a tile has a faint output.
struct PlainFilters {
  std::vector<float> values;
};

/// How many outputs of a 2 by 2 tile a point has a part in.
double outputs_of_point(int point) { return (point / 4 % 3 == 0 ? 1 : 2) * (point % 4 % 3 == 0 ? 1 : 2); }

/// One factor for all nine taps, since the transform mixes them.
std::vector<float> point_factors(const Equalization& equalization, int64_t channels) {
  const std::span<const float> rms = equalization.for_activations;
  std::vector<float> factors(rms.size() / 9);
  for (int64_t i = 0; i < std::ssize(factors); ++i) {
    double squares = 0;
    for (int64_t tap = 0; tap < 9; ++tap)
      squares += std::pow(double{rms[(i / channels * 9 + tap) * channels + i % channels]}, 2);
    factors[i] = static_cast<float>(std::sqrt(squares / 9));
  }
  return factors;
}

class Winograd {
 public:
  Winograd(const Context& context, const Convolution& conv, const Matmul& problem, ConvMethod method)
      : conv_(conv),
        problem_(problem),
        transforms_(winograd_transforms(method.algorithm == ConvAlgorithm::kWinograd2 ? 2 : 4)),
        points_(transforms_.points()),
        k_size_(conv.axes[0].taps * conv.inputs),
        blocking_(micro_kernels(),
                  method.matmul == MatmulMethod::kGemmFp32 ? micro_kernels().fp32 : micro_kernels().int16, k_size_),
        width_(blocking_.kernels.width),
        down_(ceil_div(conv.axes[1].output, transforms_.size)),
        across_(ceil_div(conv.axes[2].output, transforms_.size)),
        tiles_(conv.batch * conv.axes[0].output * down_ * across_),
        threads_(context.threads),
        is_exact_(method.matmul == MatmulMethod::kGemmExactInt8) {
    const int side = transforms_.size + 2;
    for (int i = 0; i < points_; ++i) input_offsets_[i] = (i / side * conv.axes[2].input + i % side) * conv.x_stride;
  }

  bool is_quantized() const { return blocking_.is_quantized(); }

  void find_filters(const Equalization* equalization) {
    most_unused_ = equalization != nullptr ? equalization->most_unused : 0;
    const CacheKey key{-1, blocking_.kernels.target, blocking_.word.per_word, points_, is_exact_ ? 1 : 0};
    filters_ =
        &cache_for(*problem_.b.source->cache, key).get<PointFilters>([&] { return transform_filters(equalization); });
  }

  /// `guard` may be null.
  bool run(NoiseGuard* guard) {
    if (!filters_->is_finite) return false;
    guard_ = guard;
    problem_.epilogue = epilogue_;
    if (guard != nullptr) problem_ = guard->take_epilogue(problem_);
    // A band should stay in half of L2, and be long enough to pay for reading the filters.
    constexpr int64_t kBandBytes = 320 << 10;
    const int64_t tile_bytes =
        points_ * 4 * (k_size_ / blocking_.word.per_word + std::min(conv_.outputs, kHeldChannels));
    const int64_t most = std::clamp<int64_t>(kBandBytes / tile_bytes / 12 * 12, 24, 48);
    // With few tiles, the threads share the output channels instead, and each reads only a part of the filters.
    const bool has_few_tiles = tiles_ < 32 * threads_ && conv_.outputs >= 2 * kHeldChannels;
    const int64_t wanted = ceil_div(tiles_, has_few_tiles ? 64 : most);
    const int64_t grain = tiles_ >= 24 * wanted && tiles_ >= 48 * threads_ ? 12 : 1;
    const int64_t grains = ceil_div(tiles_, grain);
    const int64_t bands = std::min(grains, has_few_tiles ? wanted : round_up(wanted, threads_));
    // Which outputs are faint depends on the channels that are held together, so the threads must not change those.
    const int64_t part_width = transforms_.size > 2 ? kHeldChannels : width_;
    const int64_t panels = ceil_div(conv_.outputs, part_width);
    const int64_t parts = std::clamp<int64_t>(threads_ / bands, 1, panels);
    parallel_for(threads_, bands * parts, [&](int64_t i) {
      const int64_t first = grains * (i / parts) / bands * grain;
      const int64_t column = panels * (i % parts) / parts * part_width;
      if (is_finite_) {
        run_band({first, std::min(tiles_, grains * (i / parts + 1) / bands * grain) - first},
                 {column, std::min(conv_.outputs, panels * (i % parts + 1) / parts * part_width) - column});
      }
    });
    return is_finite_;
  }

 private:
  /// Where a tile lies. A slab is one depth of one image.
  struct Place {
    int64_t slab;
    int64_t y;
    int64_t x;
  };

  Place place_of(int64_t tile) const {
    return {tile / (down_ * across_), tile / across_ % down_ * transforms_.size, tile % across_ * transforms_.size};
  }

  void advance(Place& place) const {
    place.x += transforms_.size;
    if (place.x < conv_.axes[2].output) return;
    place.x = 0;
    place.y += transforms_.size;
    if (place.y < conv_.axes[1].output) return;
    place.y = 0;
    ++place.slab;
  }

  int64_t position_of(const Place& place) const {
    return (place.slab * conv_.axes[1].output + place.y) * conv_.axes[2].output + place.x;
  }

  PointFilters transform_filters(const Equalization* equalization) const {
    PointFilters filters;
    if (equalization != nullptr) filters.factors = point_factors(*equalization, conv_.inputs);
    std::vector<float> inverses = filters.factors;
    for (float& factor : inverses) factor = factor > 0 ? 1 / factor : 0;
    const Range panels{0, ceil_div(conv_.outputs, width_)};
    for (int point = 0; point < points_; ++point) {
      const auto allocate = [&](int64_t words) {
        const int64_t stride = round_up(words, kCacheLine / sizeof(Word));
        if (point == 0) filters.memory = allocate_prepacked(points_ * stride * int64_t{sizeof(Word)});
        return reinterpret_cast<Word*>(filters.memory.get()) + point * stride;
      };
      filters.points.push_back(PackedPanels::in(allocate, blocking_, panels));
    }
    std::atomic<bool> is_finite = true;
    parallel_for(threads_, panels.count, [&](int64_t panel) {
      if (!pack_filters(panel, inverses.empty() ? nullptr : inverses.data(), filters.points)) is_finite = false;
    });
    filters.is_finite = is_finite;
    for (int64_t i = 0; is_quantized() && i < blocking_.blocks * points_; ++i) {
      const double squares = sum_of_squares(filters.points[i % points_].at(0, i / points_).scales, conv_.outputs);
      filters.noise_shares.push_back(outputs_of_point(static_cast<int>(i % points_)) * squares /
                                     static_cast<double>(conv_.outputs));
    }
    return filters;
  }

  bool pack_filters(int64_t panel, const float* factors, std::span<const PackedPanels> out) const {
    const Range rows{panel * width_, std::min(width_, conv_.outputs - panel * width_)};
    const int64_t point_stride = rows.count * k_size_ + kPointGap;
    thread_local Buffer scratch;
    auto* taps = scratch.reserve_for<float>(problem_.k + points_ * point_stride);
    float* points = taps + problem_.k;
    for (int64_t row = 0; row < rows.count; ++row) {
      read_rows(problem_.b, {rows.first + row, 1}, {0, problem_.k}, taps, problem_.k);
      for (int64_t k = 0; k < k_size_; k += conv_.inputs) {
        transforms_.filter_to_points(taps + 9 * k, factors != nullptr ? factors + k : nullptr, conv_.inputs,
                                     points + row * k_size_ + k, point_stride);
      }
    }
    float quarters[kMaxPanelWidth];
    for (int64_t row = 0; row < rows.count && is_exact_; ++row)
      quarters[row] = int8_scales(problem_)[rows.first + row] / 4;
    bool is_finite = true;
    for (int64_t i = 0; i < points_ * blocking_.blocks; ++i) {
      const GemmOperand operand{.matrix = Matrix::row_major(points + i % points_ * point_stride, k_size_),
                                .is_weights = true,
                                .most_unused = most_unused_,
                                .scales = is_exact_ ? quarters : nullptr};
      is_finite =
          pack_panel(blocking_, operand, {0, rows.count}, i / points_, out[i % points_].at(panel, i / points_)) &&
          is_finite;
    }
    return is_finite;
  }

  /// Transforms one tile, at all its depth taps.
  void to_points(const Place& place, float* points, int64_t point_stride) const {
    const auto& [depth, height, width] = conv_.axes;
    const int side = transforms_.size + 2;
    const int64_t image = depth.output == 1 ? place.slab : place.slab / depth.output;
    const int64_t top = place.y - height.pad;
    const int64_t left = place.x - width.pad;
    const bool is_inner = top >= 0 && left >= 0 && top + side <= height.input && left + side <= width.input;
    for (int64_t tap = 0; tap < depth.taps; ++tap) {
      const int64_t z = (place.slab - image * depth.output) * depth.stride + tap * depth.dilation - depth.pad;
      const bool has_slab = z >= 0 && z < depth.input;
      const float* zeros = is_inner && has_slab ? nullptr : pad_zeros(conv_.inputs);
      const float* inputs[kMostWinogradPoints];
      if (zeros == nullptr) {
        const float* corner =
            conv_.x + (((image * depth.input + z) * height.input + top) * width.input + left) * conv_.x_stride;
        for (int i = 0; i < points_; ++i) inputs[i] = corner + input_offsets_[i];
      }
      const float** input = inputs;
      for (int64_t y = top; y < top + side && zeros != nullptr; ++y) {
        int64_t at = (((image * depth.input + z) * height.input + y) * width.input + left) * conv_.x_stride;
        for (int64_t x = left; x < left + side; ++x, at += conv_.x_stride) {
          const bool is_inside =
              zeros == nullptr || (has_slab && y >= 0 && y < height.input && x >= 0 && x < width.input);
          *input++ = is_inside ? conv_.x + at : zeros;
        }
      }
      transforms_.to_points(inputs, !filters_->factors.empty() ? &filters_->factors[tap * conv_.inputs] : nullptr,
                            conv_.inputs, points + tap * conv_.inputs, point_stride);
    }
  }

  /// The transformed tiles of a band, as the A of each point's GEMM.
  struct BandPoints {
    Word* words;
    int64_t row_stride;
    int64_t point_stride;
    int64_t tiles;
    int64_t points;
    float* scales;  ///< [block, point, tile], as are the others.
    Word* starts;
    float* lengths;

    QuantizedBlock at(int64_t point, int64_t block, int64_t block_words) const {
      const int64_t side = (block * points + point) * tiles;
      return {words + point * point_stride + block * block_words, row_stride, scales + side, starts + side,
              lengths + side};
    }
  };

  BandPoints transform_band(Range tiles) {
    const bool needs_lengths = guard_ != nullptr && guard_->wants_tallies();
    // An odd number of cache lines keeps the rows of a strip in different cache sets.
    const int64_t row_stride =
        round_up(is_quantized() ? blocking_.blocks * blocking_.block_words : k_size_, 16) | (k_size_ >= 512 ? 16 : 0);
    const int64_t point_stride = tiles.count * row_stride + kPointGap;
    const int64_t sides = blocking_.blocks * points_ * tiles.count;
    const int64_t staged_stride = round_up(k_size_, 16) | 16;
    thread_local Buffer scratch;
    auto* words = scratch.reserve_for<Word>(points_ * (point_stride + staged_stride) + 6 * sides);
    auto* staged = reinterpret_cast<float*>(words + points_ * point_stride);
    float* by_tile = staged + points_ * staged_stride;
    const BandPoints band{words,
                          row_stride,
                          point_stride,
                          tiles.count,
                          points_,
                          by_tile + 3 * sides,
                          reinterpret_cast<Word*>(by_tile + 4 * sides),
                          by_tile + 5 * sides};
    Place place = place_of(tiles.first);
    for (int64_t tile = 0; tile < tiles.count; ++tile, advance(place)) {
      if (!is_quantized()) {
        to_points(place, reinterpret_cast<float*>(words) + tile * row_stride, point_stride);
        continue;
      }
      // The points of one tile are quantized together, as if they were rows, while they are in L1.
      to_points(place, staged, staged_stride);
      const OperandForm& form = blocking_.word.a;
      for (int64_t block = 0; block < blocking_.blocks; ++block) {
        const Range part = blocking_.k_range_of({block, 1});
        float* scales = by_tile + (block * tiles.count + tile) * points_;
        const QuantizedBlock to{words + tile * row_stride + block * blocking_.block_words, point_stride, scales,
                                reinterpret_cast<Word*>(scales + sides), needs_lengths ? scales + 2 * sides : nullptr};
        Quantizing job = form.job(part.count, nullptr, false, most_unused_);
        job.has_scales = is_exact_;
        if (is_exact_) std::fill_n(scales, points_, problem_.grid.value_or(Grid()).scale);
        if (!form.quantizer.rows({.floats = staged + part.first, .stride = staged_stride, .rows = points_}, job, to))
          is_finite_ = false;
      }
    }
    for (int64_t i = 0; is_quantized() && i < (needs_lengths ? 3 : 2) * sides; i += points_ * tiles.count)
      transpose(by_tile + i, points_, tiles.count, points_, band.scales + i, tiles.count);
    return band;
  }

  void run_band(Range tiles, Range columns) {
    const BandPoints band = transform_band(tiles);
    std::optional<NoiseGuard::Tally> tally;
    if (guard_ != nullptr && guard_->wants_tallies()) tally.emplace(*guard_, Range{}, columns);
    if (guard_ != nullptr) note_noise(band, tiles, columns, tally ? &*tally : nullptr);
    const int64_t stride = std::min(round_up(columns.count, 16), kHeldChannels);
    const int64_t point_stride = tiles.count * stride + kPointGap;
    thread_local Buffer scratch;
    auto* sums = scratch.reserve_for<float>(points_ * point_stride);
    for (int64_t first = columns.first; first < columns.end(); first += kHeldChannels) {
      const Range held{first, std::min(kHeldChannels, columns.end() - first)};
      const int64_t next = held.end() < columns.end() ? held.end() : columns.first;
      for (int point = 0; point < points_; ++point)
        multiply(band, point, held, next, sums + point * point_stride, stride);
      finish(tiles, held, sums, stride, point_stride, tally ? &*tally : nullptr);
    }
  }

  /// `next` is the column that the last point is followed by.
  void multiply(const BandPoints& band, int point, Range columns, int64_t next, float* sums, int64_t stride) const {
    const PackedPanels& filters = filters_->points[point];
    const bool is_last_point = point + 1 == points_;
    const PackedPanels& upcoming = filters_->points[is_last_point ? 0 : point + 1];
    const bool prefetches = k_size_ * conv_.outputs * points_ > (64 << 10) * blocking_.word.per_word;
    for (int64_t first = 0; first < columns.count; first += width_) {
      const int64_t panel = (columns.first + first) / width_;
      const int64_t next_panel = is_last_point ? std::min(next + first, conv_.outputs - 1) / width_ : panel;
      for (int64_t block = 0; block < blocking_.blocks; ++block) {
        MicroGemm job{.words = blocking_.words_in(block),
                      .rows = band.tiles,
                      .columns = std::min(width_, round_up(columns.count - first, width_ / 2)),
                      .a = band.at(point, block, blocking_.block_words),
                      .panel = filters.at(panel, block),
                      .out = sums + first,
                      .out_stride = stride,
                      .accumulates = block > 0};
        if (prefetches)
          job.upcoming[0] = std::as_bytes(std::span(upcoming.at(next_panel, block).words, job.words * width_));
        blocking_.word.gemm(job);
      }
    }
  }

  void finish(Range tiles, Range columns, const float* sums, int64_t stride, int64_t point_stride,
              NoiseGuard::Tally* tally) {
    const int size = transforms_.size;
    const int64_t width = conv_.axes[2].output;
    const float* bias =
        problem_.column_bias != nullptr ? problem_.column_bias + columns.first : pad_zeros(columns.count);
    float unused[kHeldChannels];
    Place place = place_of(tiles.first);
    Place run = place;
    bool is_finite = true;
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const int64_t rows = std::min<int64_t>(size, conv_.axes[1].output - place.y);
      float* corner = problem_.out + position_of(place) * problem_.out_stride + columns.first;
      float* outputs[kMostWinogradPoints];
      float** output = outputs;
      for (int64_t y = 0; y < size; ++y) {
        for (int64_t x = 0; x < size; ++x)
          *output++ = y < rows && place.x + x < width ? corner + (y * width + x) * problem_.out_stride : unused;
      }
      const TileReport report =
          transforms_.to_outputs(sums + tile * stride, point_stride, bias, columns.count, outputs);
      is_finite = is_finite && report.is_finite;
      for (uint32_t faint = report.faint_outputs; faint != 0; faint &= faint - 1) {
        const int i = std::countr_zero(faint);
        if (outputs[i] != unused) convolve_directly(position_of(place) + i / size * width + i % size, columns, bias);
      }
      const int64_t end = std::min(width, place.x + size);
      advance(place);
      if (place.x > 0 && tile + 1 < tiles.count) continue;
      // Whole rows of outputs lie together.
      const int64_t together = end - run.x == width ? rows : 1;
      for (int64_t y = 0; y < rows; y += together) {
        const Range positions{position_of(run) + y * width, (end - run.x) * together};
        if (tally != nullptr)
          tally->add_results(positions, columns, problem_.out + positions.first * problem_.out_stride + columns.first,
                             problem_.out_stride, false);
        if (problem_.epilogue != nullptr)
          (*problem_.epilogue)({positions.first, positions.count, columns.first, columns.count});
      }
      run = place;
    }
    if (!is_finite) is_finite_ = false;
  }

  /// From the position's own window, so that a masked region stays exactly zero, and a huge neighbour does no harm.
  void convolve_directly(int64_t position, Range columns, const float* bias) const {
    const int64_t k = problem_.k;
    float* out = problem_.out + position * problem_.out_stride + columns.first;
    thread_local Buffer scratch;
    auto* window = scratch.reserve_for<float>(k);
    read_rows(problem_.a, {position, 1}, {0, k}, window, k);
    if (sum_of_squares(window, k) == 0) {
      std::copy_n(bias, columns.count, out);
      return;
    }
    const PlainFilters& filters = cache_for(*problem_.b.source->cache, {-2}).get<PlainFilters>([&] {
      PlainFilters plain{std::vector<float>(problem_.n * k)};
      read_rows(problem_.b, {0, problem_.n}, {0, k}, plain.values.data(), k);
      return plain;
    });
    matmul({.threads = 1, .arithmetic = Arithmetic::kFp32},
           {.m = 1,
            .n = columns.count,
            .k = k,
            .a = Matrix::row_major(window, k),
            .b = Matrix::row_major(&filters.values[columns.first * k], k),
            .out = out,
            .out_stride = columns.count,
            .column_bias = bias});
  }

  void note_noise(const BandPoints& band, Range tiles, Range columns, NoiseGuard::Tally* tally) const {
    double by_tile[kMostBandTiles] = {};
    for (int64_t i = 0; i < blocking_.blocks * points_; ++i) {
      const float* scales = band.scales + i * tiles.count;
      add_column_squares({scales, 0, 1, tiles.count}, filters_->noise_shares[i], by_tile);
      if (tally == nullptr) continue;
      const auto point = static_cast<int>(i % points_);
      tally->add_block(columns, filters_->points[point].at(columns.first / width_, i / points_), tiles.count,
                       band.at(point, i / points_, blocking_.block_words), outputs_of_point(point));
    }
    if (columns.first > 0) return;
    if (tally == nullptr) return guard_->add_unplaced_noise(std::reduce(by_tile, by_tile + tiles.count));
    const int64_t width = conv_.axes[2].output;
    Place place = place_of(tiles.first);
    for (int64_t tile = 0; tile < tiles.count; ++tile, advance(place)) {
      for (int64_t y = 0; y < std::min<int64_t>(2, conv_.axes[1].output - place.y); ++y)
        std::fill_n(guard_->position_noise() + position_of(place) + y * width, std::min<int64_t>(2, width - place.x),
                    by_tile[tile] / 4);
    }
  }

  static constexpr int64_t kMostBandTiles = 80;

  const Convolution& conv_;
  Matmul problem_;
  const TileCallback* epilogue_ = problem_.epilogue;
  float most_unused_ = 0;
  WinogradTransforms transforms_;
  int points_;
  int64_t k_size_;
  Blocking blocking_;
  int64_t width_;
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int threads_;
  /// Whether both operands are 8-bit levels. Their points are then whole numbers, or quarters, that fit in int16.
  bool is_exact_;
  int64_t input_offsets_[kMostWinogradPoints] = {};  ///< From the corner of a tile.
  const PointFilters* filters_ = nullptr;
  NoiseGuard* guard_ = nullptr;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

std::optional<ConvMethod> choose_winograd(Arithmetic arithmetic, const WindowMatmul& windows, MatmulMethod direct) {
  const Convolution& conv = windows.conv();
  const Matmul problem = windows.problem();
  const auto is_plain = [](const ConvAxis& axis) { return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (conv.groups != 1 || !is_plain(conv.axes[1]) || !is_plain(conv.axes[2]) || conv.inputs < kLeastDirectChannels ||
      conv.batch * conv.output_size() < kLeastWinogradOutputs)
    return std::nullopt;
  // Exact points need no measuring and no guard, so they beat int8 where int16 is not much slower.
  if (direct == MatmulMethod::kGemmExactInt8) {
    const bool pays = 2.25 * micro_kernels().int16.speed > 1.5 * micro_kernels().int8.speed && conv.inputs >= 128;
    return pays ? std::optional(ConvMethod{ConvAlgorithm::kWinograd2, direct}) : std::nullopt;
  }
  // The times are in cycles of a Zen 5 core, and were fitted to it.
  const MicroKernels& kernels = micro_kernels();
  const auto k = static_cast<double>(conv.axes[0].taps * conv.inputs);
  const auto n = static_cast<double>(round_up(conv.outputs, 16));
  const auto time_of = [&](const WordKernels& word, int64_t size, double points, double per_input, double per_output) {
    const auto tiles = static_cast<double>(conv.batch * conv.axes[0].output * ceil_div(conv.axes[1].output, size) *
                                           ceil_div(conv.axes[2].output, size));
    const double quantizing = word.per_word > 1 ? 0.12 : 0;
    const double reading = k * n / 4 / static_cast<double>(word.per_word);
    return points * (tiles * (k * n / 32 / word.speed + k * (per_input + quantizing) + n * per_output) + reading);
  };
  const WordKernels& word = direct == MatmulMethod::kGemmFp32    ? kernels.fp32
                            : direct == MatmulMethod::kGemmInt16 ? kernels.int16
                                                                 : kernels.int8;
  double least = time_of(word, 1, 9, 0.07, 0.01);
  std::optional<ConvMethod> best;
  const auto consider = [&](ConvAlgorithm algorithm, const WordKernels& kind) {
    const int64_t size = algorithm == ConvAlgorithm::kWinograd2 ? 2 : 4;
    const double time = time_of(kind, size, static_cast<double>((size + 2) * (size + 2)), 0.12, 0.15);
    if (time >= least) return;
    least = time;
    best = {algorithm, kind.per_word > 1 ? MatmulMethod::kGemmInt16 : MatmulMethod::kGemmFp32};
  };
  // The larger tiles divide by 6, so filters that count would not give whole numbers.
  const bool allows_four = may_quantize(arithmetic) && has_negative(*conv.weight.stored) &&
                           conv.weight.stored->shape.count() <= kMostWinograd4Weights &&
                           equalization_of({}, problem.b, problem.n, problem.k).integer_channels.empty();
  // Where both are allowed they take about as long, and fp32 never keeps the noise guard busy.
  if (allows_four) consider(ConvAlgorithm::kWinograd4, kernels.fp32);
  if (!best) consider(ConvAlgorithm::kWinograd2, direct == MatmulMethod::kGemmFp32 ? kernels.fp32 : kernels.int16);
  return best;
}

bool convolve_winograd(const Context& context, const WindowMatmul& windows, const Matmul& problem, ConvMethod method) {
  Winograd winograd(context, windows.conv(), problem, method);
  if (method.matmul == MatmulMethod::kGemmExactInt8) {
    winograd.find_filters(nullptr);
    return winograd.run(nullptr);
  }
  const bool is_exact = method.algorithm == ConvAlgorithm::kWinograd2 && !winograd.is_quantized();
  if (!is_exact && context.arithmetic != Arithmetic::kAsInt8 && has_exact_terms(problem)) return false;
  if (!winograd.is_quantized()) {
    winograd.find_filters(nullptr);
    return winograd.run(nullptr);
  }
  const Equalization& equalization = equalization_of(context, problem.b, problem.n, problem.k);
  if (!equalization.is_finite) return false;
  winograd.find_filters(&equalization);
  return NoiseGuard::run(context, problem, equalization, [&](NoiseGuard* guard) -> std::optional<double> {
    if (!winograd.run(guard)) return std::nullopt;
    // The equalized weights have a mean square of 1, so a result has K times the variance of an activation.
    return kInt16Noise / static_cast<double>(problem.k);
  });
}

}  // namespace milrun::kernels
