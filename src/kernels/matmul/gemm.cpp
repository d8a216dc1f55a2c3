// GEMM in fp32, int16 or int8. This file divides it into tiles for the threads; packing.h puts the operands in the
// layout of the micro-kernels, which do the arithmetic.
//
// The smaller operand is packed once and shared. Each thread packs the part of the larger one that its tile needs, just
// before it needs it, so a large weight can stay in its file, as it is stored. Such a weight is made A, by swapping the
// operands if need be: A is read along its rows, as the file has them, while B has to be transposed into panels. A
// weight with a prepacked copy stays where it is, since as B it saves transposing the activations and the result.
#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <optional>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/matmul/equalization.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/packing.h"
#include "kernels/prepack.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// A multiple of a strip and of a cache line of results.
constexpr int64_t kTileRows = 48;
/// With kTileRows, about 100 kB of sums.
constexpr int64_t kMaxTileColumns = 512;
/// The blocks of a row that are decoded together.
constexpr int64_t kChunkBlocks = 2;
/// The most that is packed for sharing at a time: 4 MB.
constexpr int64_t kSharedWords = int64_t{1} << 20;
/// The variance of a block's sum in int16, in units of both scales squared. Each operand's errors have a variance of
/// 1/12, and meet the other operand, whose squared length is at most 46300^2.
constexpr double kInt16Noise = 2 * 46300.0 * 46300 / 12;

/// Caches the per-block quantization scales of a weight that is too large to prepack. The first matmul computes them,
/// and later ones can then quantize the weight in one pass and not two. That saves ViT-Base 3% of its time.
class ScaleCache {
 public:
  /// `cache` belongs to the weight with one Blocking.
  ScaleCache(const DerivedCache& cache, int64_t count)
      : record_(cache.get<std::unique_ptr<Record>>([&] { return std::make_unique<Record>(count); }).get()) {
    status_ = record_->status.load(std::memory_order_acquire);
    is_writer_ = status_ == kEmpty && record_->status.compare_exchange_strong(status_, kBeingWritten);
  }
  ScaleCache(const ScaleCache&) = delete;
  ScaleCache& operator=(const ScaleCache&) = delete;
  ~ScaleCache() {
    if (is_writer_) record_->status.store(is_whole_ ? kWhole : kEmpty, std::memory_order_release);
  }

  /// [row, block]. Each is null unless this matmul is to use it.
  const float* to_read() const { return status_ == kWhole ? record_->scales.data() : nullptr; }
  float* to_write() const { return is_writer_ ? record_->scales.data() : nullptr; }

  void mark_whole() { is_whole_ = true; }

 private:
  enum Status : int { kEmpty, kBeingWritten, kWhole };

  struct Record {
    explicit Record(int64_t count) : scales(count) {}

    std::vector<float> scales;
    std::atomic<int> status = kEmpty;
  };

  Record* record_ = nullptr;
  int status_ = kEmpty;
  bool is_writer_ = false;
  bool is_whole_ = false;
};

template <class View>
struct Prepacked {
  std::shared_ptr<std::byte> memory;
  View view;
};

/// A range split into at most `parts` pieces, which are multiples of `grain`.
struct Split {
  Split(Range whole, int64_t parts, int64_t grain)
      : whole(whole), grain(grain), grains(ceil_div(whole.count, grain)), count(std::min(parts, grains)) {}

  Range operator[](int64_t i) const {
    const int64_t first = grains * i / count * grain;
    return {whole.first + first, std::min(whole.count, grains * (i + 1) / count * grain) - first};
  }

  Range whole;
  int64_t grain;
  int64_t grains;
  int64_t count;
};

class Gemm {
 public:
  Gemm(const Context& context, const Matmul& problem, const WordKernels& word,
       const Equalization* equalization = nullptr, NoiseGuard* guard = nullptr)
      : is_swapped_(problem.b.stored != nullptr && !may_prepack(*problem.b.stored, Prepack::kGemm) &&
                    problem.a.stored == nullptr),
        problem_(is_swapped_ ? swapped(problem) : problem),
        blocking_(micro_kernels(), word, problem_),
        width_(blocking_.kernels.width),
        threads_(threads_for(context, problem.m * problem.n * problem.k)),
        a_{problem_.a},
        b_{problem_.b},
        guard_(guard) {
    if (equalization == nullptr) return;
    for (GemmOperand* operand : {&a_, &b_})
      operand->factors =
          (operand->matrix.stored != nullptr ? equalization->for_weights : equalization->for_activations).data();
  }

  int64_t blocks() const { return blocking_.blocks; }

  /// Returns false if a value was too large to quantize.
  bool run() {
    const Range rows{0, problem_.m};
    const Range columns{0, problem_.n};
    find_ready_operands();
    const int64_t shared_rows =
        std::max<int64_t>(kSharedWords / (blocking_.blocks * blocking_.block_words), kMaxTileColumns / 2);
    if (packed_b_) {
      // Splitting by rows keeps each thread on the activations that it has just made, if there are enough rows.
      if (rows.count >= 3 * kStripRows * threads_) {
        split_rows(rows, columns);
      } else {
        split_columns(rows, columns);
      }
    } else if (rows.count >= columns.count || is_swapped_) {
      thread_local Buffer shared;
      const Split parts(columns, ceil_div(columns.count, shared_rows), width_);
      for (int64_t i = 0; i < parts.count; ++i) {
        packed_b_ = pack_all_panels(reserving(shared), parts[i]);
        split_rows(rows, parts[i]);
      }
    } else if (packed_a_) {
      split_columns(rows, columns);
    } else {
      thread_local Buffer shared;
      const Split parts(rows, ceil_div(rows.count, shared_rows), kStripRows);
      for (int64_t i = 0; i < parts.count; ++i) {
        packed_a_ = pack_all_rows(reserving(shared), parts[i]);
        split_columns(parts[i], columns);
      }
    }
    if (scale_cache_ && is_finite_) scale_cache_->mark_whole();
    return is_finite_;
  }

 private:
  void note(bool is_finite) {
    if (!is_finite) is_finite_ = false;
  }

  const DerivedCache& cache_for_blocking(const Matrix& matrix, int64_t count) const {
    const int64_t variant =
        (std::countr_zero(static_cast<uint64_t>(blocking_.kernels.target)) * (kLongBlock + 1) + blocking_.block) * 8 +
        blocking_.word.per_word;
    return cache_of(matrix, count, blocking_.k_size, variant);
  }

  template <class View, class Pack>
  View prepacked(const Matrix& matrix, int64_t count, const Pack& pack) {
    const auto build = [&] {
      std::shared_ptr<std::byte> memory;
      const auto allocate = [&](int64_t words) {
        memory = allocate_prepacked(words * int64_t{sizeof(Word)});
        return reinterpret_cast<Word*>(memory.get());
      };
      const View view = pack(allocate, Range{0, count});
      return Prepacked<View>{std::move(memory), view};
    };
    return cache_for_blocking(matrix, count).get<Prepacked<View>>(build).view;
  }

  /// Finds the operands that need no packing in this call: floats that can be read in place, and prepacked weights.
  void find_ready_operands() {
    const Matrix& a = a_.matrix;
    const Matrix& b = b_.matrix;
    if (!blocking_.is_quantized() && is_row_major(a) && floats_of(a) != nullptr) {
      packed_a_ = PackedRows::in_place(floats_of(a), a.row_stride, blocking_);
    } else if (a.stored != nullptr && may_prepack(*a.stored, Prepack::kGemm)) {
      packed_a_ = prepacked<PackedRows>(a, problem_.m,
                                        [&](Allocate allocate, Range all) { return pack_all_rows(allocate, all); });
      is_a_prepacked_ = true;
    } else if (a.stored != nullptr && blocking_.is_quantized()) {
      scale_cache_.emplace(cache_for_blocking(a, problem_.m), problem_.m * blocking_.blocks);
      a_.cached_scales = scale_cache_->to_read();
    }
    if (b.stored != nullptr && may_prepack(*b.stored, Prepack::kGemm)) {
      packed_b_ = prepacked<PackedPanels>(b, problem_.n,
                                          [&](Allocate allocate, Range all) { return pack_all_panels(allocate, all); });
      is_b_prepacked_ = true;
    }
  }

  /// Several tiles may pack the same rows. Only the one that `is_first` writes their scales to the cache.
  void pack_a(Range rows, Range blocks, const PackedRows& packed, bool is_first) {
    note(pack_rows(blocking_, a_, rows, blocks, packed));
    float* scales = scale_cache_ && is_first ? scale_cache_->to_write() : nullptr;
    for (int64_t row = rows.first; scales != nullptr && row < rows.end(); ++row) {
      for (int64_t block = blocks.first; block < blocks.end(); ++block)
        scales[row * blocking_.blocks + block] = *packed.scales_at(row, block);
    }
  }

  Range columns_of(int64_t panel) const { return {panel * width_, std::min(width_, problem_.n - panel * width_)}; }
  Range panels_of(Range columns) const { return {columns.first / width_, ceil_div(columns.count, width_)}; }

  PackedRows pack_all_rows(Allocate allocate, Range rows) {
    const PackedRows packed = PackedRows::in(allocate, blocking_, rows, {0, blocking_.blocks});
    const Split parts(rows, ceil_div(rows.count, kTileRows), 1);
    parallel_for(threads_, parts.count, [&](int64_t i) {
      for (int64_t block = 0; block < blocking_.blocks; block += kChunkBlocks) {
        pack_a(parts[i], {block, std::min(kChunkBlocks, blocking_.blocks - block)}, packed, true);
      }
    });
    return packed;
  }

  PackedPanels pack_all_panels(Allocate allocate, Range columns) {
    const PackedPanels panels = PackedPanels::in(allocate, blocking_, panels_of(columns));
    const int64_t grain = ceil_div(kStreamGrain, blocking_.block * width_);
    parallel_ranges(threads_, panels.panels.count * blocking_.blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t panel = panels.panels.first + i / blocking_.blocks;
        const int64_t block = i % blocking_.blocks;
        note(pack_panel(blocking_, b_, columns_of(panel), block, panels.words_at(panel, block),
                        panels.scales_at(panel, block)));
      }
    });
    return panels;
  }

  void split_rows(Range rows, Range columns) {
    const Split down =
        is_swapped_
            ? Split(rows, ceil_div(rows.count, kTileRows), kTileRows)
            : Split(rows, round_up(ceil_div(rows.count, kTileRows * (is_b_prepacked_ ? 2 : 1)), threads_), kStripRows);
    const int64_t column_parts = is_b_prepacked_ && !packed_a_ ? 1 : ceil_div(columns.count, kMaxTileColumns);
    run_tiles(down, Split(columns, std::max(column_parts, threads_ / down.count), width_));
  }

  void split_columns(Range rows, Range columns) {
    // Few wide tiles if each has to pack its rows. Otherwise narrow ones, whose sums stay in L2 from block to block.
    constexpr int64_t kNarrowColumns = 128;
    const int64_t parts =
        packed_a_ ? round_up(ceil_div(columns.count, is_b_prepacked_ ? kMaxTileColumns : kNarrowColumns), threads_)
                  : threads_;
    run_tiles(Split(rows, ceil_div(rows.count, kMaxTileColumns), kStripRows), Split(columns, parts, width_));
  }

  void run_tiles(const Split& down, const Split& across) {
    parallel_for(threads_, down.count * across.count, [&](int64_t i) {
      if (is_finite_) run_tile(down[i % down.count], across[i / down.count]);
    });
  }

  void run_tile(Range rows, Range columns) {
    const Tile tile{rows.first, rows.count, columns.first, columns.count};
    if (is_swapped_) {
      thread_local Buffer scratch;
      const int64_t stride = round_up(columns.count, kMaxPanelWidth);
      auto* sums = scratch.reserve_for<float>(rows.count * stride);
      sum_tile(rows, columns, sums, stride);
      store_sums(problem_, true, tile, sums, stride);
      return;
    }
    sum_tile(rows, columns, problem_.out + rows.first * problem_.out_stride + columns.first, problem_.out_stride);
    if (problem_.epilogue != nullptr) (*problem_.epilogue)(tile);
  }

  /// Some rows of an operand, with their scales in one block.
  using Scales = std::pair<Range, const float*>;

  /// Reports one block of a tile to the noise guard. It opens the tally on first use.
  void note_noise(std::optional<NoiseGuard::Tally>& tally, int64_t block, Scales rows, Scales columns) const {
    const bool has_channel_rows = a_.matrix.stored != nullptr;
    const auto [channels, channel_scales] = has_channel_rows ? rows : columns;
    const auto [positions, position_scales] = has_channel_rows ? columns : rows;
    if (!tally && guard_->wants_tallies()) tally.emplace(*guard_, positions, channels);
    if (tally)
      tally->add_noise(channels, channel_scales, kInt16Noise * sum_of_squares(position_scales, positions.count));
    if (channels.first > 0) return;
    double* noise = guard_->position_noise() + positions.first;
    if (block == 0) std::fill_n(noise, positions.count, 0.0);
    add_column_squares({position_scales, 0, 1, positions.count}, 1, noise);
  }

  void sum_tile(Range rows, Range columns, float* sums, int64_t stride) {
    thread_local Buffer row_scratch;
    alignas(64) Word own_panel[kBlockWords * kMaxPanelWidth];
    const Range panels = panels_of(columns);
    thread_local Buffer scale_scratch;
    float* own_scales = packed_b_ ? nullptr : scale_scratch.reserve_for<float>(panels.count * width_);
    // This thread's next tile is most likely the next rows, so a weight that is read from its file is prefetched for
    // those during this one. That saves ViT-Base 4% of its time.
    const auto next_weights =
        is_a_prepacked_ ? std::span<const std::byte>() : stored_bytes_of(a_.matrix, {rows.end(), rows.count});
    const int64_t weight_bytes = std::ssize(next_weights) / (panels.count * blocking_.blocks);

    MicroGemm job{.rows = rows.count, .panel = own_panel, .out_stride = stride};
    job.row_bias = problem_.row_bias != nullptr ? problem_.row_bias + rows.first : nullptr;
    PackedRows packed = packed_a_.value_or(PackedRows());
    const bool has_channel_rows = a_.matrix.stored != nullptr;
    std::optional<NoiseGuard::Tally> tally;
    for (int64_t block = 0; block < blocking_.blocks; ++block) {
      if (!packed_a_ && block % kChunkBlocks == 0) {
        const Range chunk{block, std::min(kChunkBlocks, blocking_.blocks - block)};
        packed = PackedRows::in(reserving(row_scratch), blocking_, rows, chunk);
        pack_a(rows, chunk, packed, columns.first == 0);
      }
      job.words = blocking_.words_in(block);
      job.a = packed.words_at(rows.first, block);
      job.a_stride = packed.row_stride;
      job.a_scales = packed.scales_at(rows.first, block);
      job.accumulates = block > 0;
      const bool is_last = block + 1 == blocking_.blocks;
      for (int64_t i = 0; i < panels.count; ++i) {
        const Range part = columns_of(panels.first + i);
        if (packed_b_) {
          job.panel = packed_b_->words_at(panels.first + i, block);
          job.panel_scales = packed_b_->scales_at(panels.first + i, block);
        } else {
          job.panel_scales = own_scales + i * width_;
          note(pack_panel(blocking_, b_, part, block, own_panel, own_scales + i * width_));
        }
        job.columns = part.count;
        job.out = sums + i * width_;
        job.column_bias = problem_.column_bias != nullptr ? problem_.column_bias + part.first : nullptr;
        // Prefetching the next part of a prepacked weight saves MiniLM 9% of its time, and ResNet-18 13%.
        if (is_b_prepacked_) {
          const Word* next = i + 1 < panels.count || is_last ? job.panel + packed_b_->panel_words
                                                             : packed_b_->words_at(panels.first, block + 1);
          job.upcoming = reinterpret_cast<const std::byte*>(next);
          job.upcoming_bytes = packed_b_->panel_words * int64_t{sizeof(Word)};
        } else if (is_a_prepacked_) {
          const Word* next = is_last ? packed.words_at(rows.end(), 0) : packed.words_at(rows.first, block + 1);
          job.upcoming_bytes = rows.count * packed.row_stride * int64_t{sizeof(Word)} / panels.count;
          job.upcoming = reinterpret_cast<const std::byte*>(next) + i * job.upcoming_bytes;
        } else {
          job.upcoming_bytes = weight_bytes;
          job.upcoming = next_weights.data() + (block * panels.count + i) * weight_bytes;
        }
        blocking_.word.gemm(job);
      }
      if (guard_ != nullptr) {
        const float* column_scales = packed_b_ ? packed_b_->scales_at(panels.first, block) : own_scales;
        note_noise(tally, block, {rows, job.a_scales}, {columns, column_scales});
      }
    }
    if (tally) tally->add_results(has_channel_rows ? rows : columns, sums, stride, has_channel_rows);
  }

  bool is_swapped_;
  Matmul problem_;
  Blocking blocking_;
  int64_t width_;
  int threads_;
  GemmOperand a_;
  GemmOperand b_;
  NoiseGuard* guard_;  ///< May be null.
  /// Set while the operand is packed already, for every tile to use.
  std::optional<PackedRows> packed_a_;
  std::optional<PackedPanels> packed_b_;
  std::optional<ScaleCache> scale_cache_;
  /// Whether they are a weight's prepacked copy, which comes from memory and is worth prefetching.
  bool is_a_prepacked_ = false;
  bool is_b_prepacked_ = false;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

void gemm_fp32(const Context& context, const Matmul& problem) { Gemm(context, problem, micro_kernels().fp32).run(); }

bool gemm_quantized(const Context& context, const Matmul& problem) {
  const MicroKernels& kernels = micro_kernels();
  const WordKernels& word =
      context.arithmetic == Arithmetic::kAsInt8 && kernels.int8.gemm != nullptr ? kernels.int8 : kernels.int16;
  if (word.gemm == nullptr) return false;
  const bool is_left = problem.a.stored != nullptr;
  const Equalization& equalization =
      equalization_of(context, is_left ? problem.a : problem.b, is_left ? problem.m : problem.n, problem.k);
  if (!equalization.is_finite) return false;
  return NoiseGuard::run(context, problem, equalization, [&](NoiseGuard* guard) -> std::optional<double> {
    Gemm gemm(context, problem, word, &equalization, guard);
    if (!gemm.run()) return std::nullopt;
    // Each of the two operands adds a variance of a twelfth of its squared scale.
    return 2.0 / static_cast<double>(12 * gemm.blocks());
  });
}

}  // namespace milrun::kernels
