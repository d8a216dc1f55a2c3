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
/// The words of A that a tile packs at a time: a quarter of L2.
constexpr int64_t kChunkWords = 64 << 10;
/// The epilogue runs on this many columns of a tile at a time, while they are in or near L1.
constexpr int64_t kEpilogueColumns = 128;
/// The most that is packed for sharing at a time: 4 MB.
constexpr int64_t kSharedWords = int64_t{1} << 20;

/// Caches the per-block quantization scales of a weight that is too large to prepack. The first matmul computes them,
/// and later ones can then quantize the weight in one pass and not two. That saves ViT-Base 3% of its time.
class ScaleCache {
 public:
  /// `cache` belongs to the weight with one Blocking.
  ScaleCache(const DerivedCache& cache, int64_t rows, int64_t blocks)
      : record_(cache.get<std::unique_ptr<Record>>([&] { return std::make_unique<Record>(rows * blocks); }).get()),
        sides_{.scales = record_->scales.data(),
               .starts = record_->starts.data(),
               .lengths = record_->lengths.data(),
               .rows = {0, rows}} {
    status_ = record_->status.load(std::memory_order_acquire);
    is_writer_ = status_ == kEmpty && record_->status.compare_exchange_strong(status_, kBeingWritten);
  }
  ScaleCache(const ScaleCache&) = delete;
  ScaleCache& operator=(const ScaleCache&) = delete;
  ~ScaleCache() {
    if (is_writer_) record_->status.store(is_whole_ ? kWhole : kEmpty, std::memory_order_release);
  }

  /// Gives `packed` the cached scales, if there are any yet.
  void lend_to(PackedRows& packed) const {
    if (status_ != kWhole) return;
    packed.sides = sides_;
    packed.is_measured = true;
  }

  void take_from(const PackedRows& packed, Range rows, Range blocks) const {
    for (int64_t block = blocks.first; is_writer_ && block < blocks.end(); ++block) {
      const QuantizedBlock from = packed.at(rows.first, block);
      std::copy_n(from.scales, rows.count, sides_.scales + sides_.index(rows.first, block));
      std::copy_n(from.starts, rows.count, sides_.starts + sides_.index(rows.first, block));
      std::copy_n(from.lengths, rows.count, sides_.lengths + sides_.index(rows.first, block));
    }
  }

  void mark_whole() { is_whole_ = true; }

 private:
  enum Status : int { kEmpty, kBeingWritten, kWhole };

  struct Record {
    explicit Record(int64_t count) : scales(count), starts(count), lengths(count) {}

    std::vector<float> scales;
    std::vector<Word> starts;
    std::vector<float> lengths;
    std::atomic<int> status = kEmpty;
  };

  Record* record_ = nullptr;
  BlockScales sides_;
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

/// It also takes the cache line from any other core, which a plain prefetch does not.
void prefetch_to_write(const float* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1);
#endif
}

template <class T>
std::span<const std::byte> bytes_at(const T* first, int64_t count) {
  return std::as_bytes(std::span(first, count));
}

bool is_prepacked(const Matmul& problem, const Matrix& matrix) {
  return matrix.stored != nullptr && problem.may_prepack && may_prepack(*matrix.stored, Prepack::kGemm);
}

/// Whether B is a weight that is better read along its rows. Against more rows than it has itself, transposing the
/// weight costs less than transposing the activations and the result.
bool is_worth_swapping(const Matmul& problem) {
  return problem.b.stored != nullptr && problem.a.stored == nullptr && !is_prepacked(problem, problem.b) &&
         (problem.m < problem.n || problem.n * problem.k > 2 * kSharedWords);
}

int64_t longest_block(const Matmul& problem, const WordKernels& word, const Equalization* equalization) {
  // Integers that are exact lose nothing in a long block.
  if (equalization == nullptr) return kBlockWords * word.per_word;
  // Weights with heavy tails lose more to quantizing, and so do the activations that they have learnt to meet. Each
  // halving of the block gives 3 dB back. Normally distributed weights leave about a quarter unused.
  if (word.per_word == 2 && problem.k > kBlockWords && equalization->most_unused > 0.3F)
    return equalization->most_unused > 0.4F ? kLongBlock / 4 : kLongBlock / 2;
  // A panel of a column-major B is held as floats while it is quantized.
  return is_row_major(problem.b) ? kLongBlock : kBlockWords;
}

class Gemm {
 public:
  Gemm(const Context& context, const Matmul& problem, const WordKernels& word,
       const Equalization* equalization = nullptr, NoiseGuard* guard = nullptr)
      : is_swapped_(is_worth_swapping(problem)),
        problem_(is_swapped_ ? swapped(problem) : problem),
        blocking_(micro_kernels(), word, problem_.k, longest_block(problem_, word, equalization)),
        width_(blocking_.kernels.width),
        threads_(threads_for(context, problem.m * problem.n * problem.k / (word.per_word * word.per_word))),
        a_{problem_.a},
        b_{problem_.b},
        guard_(guard) {
    if (equalization == nullptr) return;
    a_.most_unused = b_.most_unused = equalization->most_unused;
    for (GemmOperand* operand : {&a_, &b_})
      operand->factors = (operand->is_weights ? equalization->for_weights : equalization->for_activations).data();
  }

  void keep_scales(const KnownScales& scales) {
    a_.scales = &scales.of_activations;
    a_.shift = scales.shift;
    a_.has_words = scales.has_words;
    b_.scales = scales.of_weights;
  }

  /// What NoiseGuard::Method returns. Each operand adds a variance of a twelfth of its squared scale. The weights count
  /// as much as the activations if their blocks have the full length, and more if their peaks hold them below that.
  double unit_variance() const {
    const auto weights = static_cast<double>((a_.is_weights ? problem_.m : problem_.n) * problem_.k);
    return (1 + std::max(1.0, weight_noise_ * kInt16Length * kInt16Length / weights)) /
           static_cast<double>(12 * blocking_.blocks);
  }

  /// Returns false if a value was too large to quantize.
  bool run() {
    const Range rows{0, problem_.m};
    const Range columns{0, problem_.n};
    find_ready_operands();
    const int64_t shared_rows =
        std::max<int64_t>(kSharedWords / (blocking_.blocks * blocking_.block_words), kMaxTileColumns / 2);
    if (packed_b_) {
      // Splitting by rows keeps each thread on the activations that it has just made, but has each read all weights.
      if (rows.count >= 3 * kStripRows * threads_ && (rows.count >= kTileRows * threads_ || !is_b_large())) {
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

  /// Whether the packed B would not stay in L2 from tile to tile.
  bool is_b_large() const { return problem_.n * problem_.k > kChunkWords * blocking_.word.per_word; }

  const DerivedCache& cache_for_blocking(const Matrix& matrix, int64_t count) const {
    const int64_t variant =
        (std::countr_zero(static_cast<uint64_t>(blocking_.kernels.target)) * (4 * kBlockWords + 1) + blocking_.block) *
            8 +
        blocking_.word.per_word;
    return cache_of(matrix, count, blocking_.k_size, b_.scales != nullptr ? -variant : variant);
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
    } else if (is_prepacked(problem_, a)) {
      packed_a_ = prepacked<PackedRows>(a, problem_.m,
                                        [&](Allocate allocate, Range all) { return pack_all_rows(allocate, all); });
      is_a_prepacked_ = true;
    } else if (a.stored != nullptr && blocking_.is_quantized()) {
      scale_cache_.emplace(cache_for_blocking(a, problem_.m), problem_.m, blocking_.blocks);
    }
    if (is_prepacked(problem_, b)) {
      packed_b_ = prepacked<PackedPanels>(b, problem_.n,
                                          [&](Allocate allocate, Range all) { return pack_all_panels(allocate, all); });
      is_b_prepacked_ = true;
    }
  }

  PackedRows room_for_rows(Allocate allocate, Range rows, Range blocks) const {
    PackedRows packed = PackedRows::in(allocate, blocking_, rows, blocks);
    if (scale_cache_) scale_cache_->lend_to(packed);
    return packed;
  }

  /// Several tiles may pack the same rows. Only the one that `is_first` writes their scales to the cache.
  void pack_a(Range rows, Range blocks, const PackedRows& packed, bool is_first) {
    note(pack_rows(blocking_, a_, rows, blocks, packed));
    if (scale_cache_ && is_first) scale_cache_->take_from(packed, rows, blocks);
  }

  Range columns_of(int64_t panel) const { return {panel * width_, std::min(width_, problem_.n - panel * width_)}; }
  Range panels_of(Range columns) const { return {columns.first / width_, ceil_div(columns.count, width_)}; }

  PackedRows pack_all_rows(Allocate allocate, Range rows) {
    const PackedRows packed = room_for_rows(allocate, rows, blocking_.all());
    const Split parts(rows, ceil_div(rows.count, kTileRows), 1);
    parallel_for(threads_, parts.count, [&](int64_t i) { pack_a(parts[i], blocking_.all(), packed, true); });
    return packed;
  }

  PackedPanels pack_all_panels(Allocate allocate, Range columns) {
    const PackedPanels packed = PackedPanels::in(allocate, blocking_, panels_of(columns));
    const Range panels = panels_of(columns);
    // A source is quickest with whole rows. Otherwise the threads share the blocks of a panel too.
    const Split parts(blocking_.all(), b_.matrix.source != nullptr ? 1 : blocking_.blocks, 1);
    const int64_t grain = ceil_div(kStreamGrain, parts[0].count * blocking_.block * width_);
    parallel_ranges(threads_, panels.count * parts.count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        note(pack_panel(blocking_, b_, columns_of(panels.first + i / parts.count), parts[i % parts.count], packed));
    });
    return packed;
  }

  void split_rows(Range rows, Range columns) {
    if (a_.is_weights) {
      const Split down = is_swapped_ ? Split(rows, ceil_div(rows.count, kTileRows), kTileRows)
                                     : Split(rows, round_up(ceil_div(rows.count, kTileRows), threads_), kStripRows);
      const int64_t parts = is_swapped_ || packed_a_ ? ceil_div(columns.count, kMaxTileColumns) : 1;
      return run_tiles(down, Split(columns, std::max(parts, threads_ / down.count), width_));
    }
    const int64_t tile_rows = is_b_prepacked_ || blocking_.is_quantized() ? 2 * kTileRows : kTileRows;
    const Split down(rows, round_up(ceil_div(rows.count, tile_rows), threads_), kStripRows);
    const int64_t parts = packed_a_ ? ceil_div(columns.count, kMaxTileColumns) : 1;
    run_tiles(down, Split(columns, std::max(parts, threads_ / down.count), width_));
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
      if (is_finite_) TileRun(*this, down[i % down.count], across[i / down.count]).run();
    });
  }

  /// One tile. It packs a chunk of the blocks of its rows, and multiplies that by each panel in turn.
  class TileRun {
   public:
    TileRun(Gemm& gemm, Range rows, Range columns)
        : gemm_(gemm),
          problem_(gemm.problem_),
          blocking_(gemm.blocking_),
          rows_(rows),
          columns_(columns),
          panels_(gemm.panels_of(columns)),
          stride_(gemm.is_swapped_ ? round_up(columns.count, kMaxPanelWidth) | 16 : problem_.out_stride),
          skips_zeros_(problem_.a.source != nullptr && problem_.a.source->has_many_zeros && blocking_.is_quantized()) {
      thread_local Buffer scratch;
      sums_ = gemm.is_swapped_ ? scratch.reserve_for<float>(rows.count * stride_)
                               : problem_.out + rows.first * stride_ + columns.first;
      if (gemm.guard_ != nullptr && gemm.guard_->wants_tallies())
        tally_.emplace(*gemm.guard_, gemm.a_.is_weights ? columns : rows, gemm.a_.is_weights ? rows : columns);
      clamps_ = problem_.clamp && !tally_ && !skips_zeros_ && !gemm.is_swapped_;
      // This thread's next tile is most likely the next rows, so a weight that is read from its file is prefetched for
      // those during this one. That saves ViT-Base 4% of its time.
      if (!gemm.is_a_prepacked_) next_rows_ = stored_bytes_of(problem_.a, {rows.end(), rows.count});
      if (!next_rows_.empty()) row_bytes_ = std::ssize(next_rows_) / (panels_.count * blocking_.blocks);
    }

    void run() {
      const int64_t most = gemm_.is_a_prepacked_ ? 1 : kChunkWords / (rows_.count * blocking_.block_words);
      const Split chunks(blocking_.all(), ceil_div(blocking_.blocks, std::max<int64_t>(most, 1)), 1);
      if (skips_zeros_)
        start_sums(problem_, {rows_.first, rows_.count, columns_.first, columns_.count}, sums_, stride_);
      for (int64_t i = 0; i < chunks.count; ++i) multiply_chunk(chunks[i]);
      if (weight_noise_ > 0) gemm_.weight_noise_.fetch_add(weight_noise_, std::memory_order_relaxed);
      if (position_noise_ > 0) gemm_.guard_->add_unplaced_noise(position_noise_);
    }

   private:
    void multiply_chunk(Range blocks) {
      thread_local Buffer scratch;
      packed_ = gemm_.packed_a_ ? *gemm_.packed_a_ : gemm_.room_for_rows(reserving(scratch), rows_, blocks);
      if (!gemm_.packed_a_) gemm_.pack_a(rows_, blocks, packed_, columns_.first == 0);
      for (int64_t block = blocks.first; block < blocks.end() && gemm_.guard_ != nullptr; ++block) {
        const QuantizedBlock of_a = packed_.at(rows_.first, block);
        if (!gemm_.a_.is_weights) {
          note_noise(block, {columns_, gemm_.packed_b_ ? block_of_b(block) : QuantizedBlock()}, {rows_, of_a});
        } else if (gemm_.packed_b_) {
          note_noise(block, {rows_, of_a}, {columns_, block_of_b(block)});
        }
      }
      int64_t finished = columns_.first;
      for (int64_t panel = panels_.first; panel < panels_.end(); ++panel) {
        if (gemm_.is_swapped_ && blocks.end() == blocking_.blocks) prefetch_results(gemm_.columns_of(panel));
        for (int64_t block = blocks.first; block < blocks.end(); ++block) multiply_block(panel, blocks, block);
        const int64_t end = gemm_.columns_of(panel).end();
        if (blocks.end() < blocking_.blocks ||
            (!gemm_.is_swapped_ && end - finished < kEpilogueColumns && end < columns_.end()))
          continue;
        finish({finished, end - finished});
        finished = end;
      }
    }

    /// A transposed tile touches a few cache lines of many rows, which the hardware does not foresee. Prefetching them
    /// saves ModernBERT 2% of its time.
    void prefetch_results(Range columns) const {
      for (int64_t j = columns.first; j < columns.end(); ++j) {
        const float* row = problem_.out + j * problem_.out_stride + rows_.first;
        for (int64_t i = 0; i < rows_.count; i += kCacheLine / sizeof(float)) prefetch_to_write(row + i);
      }
    }

    QuantizedBlock block_of_b(int64_t block) const { return gemm_.packed_b_->at(panels_.first, block); }

    void multiply_block(int64_t panel, Range blocks, int64_t block) {
      const Range columns = gemm_.columns_of(panel);
      MicroGemm job{.words = blocking_.words_in(block),
                    .rows = rows_.count,
                    .columns = columns.count,
                    .a = packed_.at(rows_.first, block),
                    .out = sums_ + (columns.first - columns_.first),
                    .out_stride = stride_,
                    .accumulates = block > 0 || skips_zeros_,
                    .row_bias = problem_.row_bias != nullptr ? problem_.row_bias + rows_.first : nullptr,
                    .column_bias = problem_.column_bias != nullptr ? problem_.column_bias + columns.first : nullptr};
      if (clamps_ && block + 1 == blocking_.blocks) job.clamp = &*problem_.clamp;
      if (gemm_.packed_b_) {
        job.panel = gemm_.packed_b_->at(panel, block);
        if (gemm_.is_b_prepacked_ || gemm_.is_b_large()) job.upcoming[0] = panel_after(panel, blocks, block);
      } else {
        job.panel = {own_panel_, 0, own_scales_, own_starts_, own_lengths_};
        gemm_.note(pack_panel(blocking_, gemm_.b_, columns, block, job.panel));
        if (gemm_.guard_ != nullptr && gemm_.a_.is_weights) {
          note_noise(block, {rows_, job.a}, {columns, job.panel});
        } else if (tally_) {
          tally_->add_block(columns, job.panel, rows_.count, job.a);
        }
      }
      if (gemm_.is_a_prepacked_) {
        const Word* next =
            (block + 1 == blocking_.blocks ? packed_.at(rows_.end(), 0) : packed_.at(rows_.first, block + 1)).words;
        const int64_t share = rows_.count * packed_.row_stride / panels_.count;
        job.upcoming[1] = bytes_at(next + (panel - panels_.first) * share, share);
      } else if (row_bytes_ > 0) {
        job.upcoming[1] = next_rows_.first(row_bytes_);
        next_rows_ = next_rows_.subspan(row_bytes_);
      }
      skips_zeros_ ? multiply_nonzero_rows(job) : blocking_.word.gemm(job);
    }

    /// The block of B that is needed next. Prefetching it saves MiniLM 9% of its time, and ResNet-18 13%.
    std::span<const std::byte> panel_after(int64_t panel, Range blocks, int64_t block) const {
      if (++block == blocks.end()) {
        block = ++panel < panels_.end() ? blocks.first : blocks.end() < blocking_.blocks ? blocks.end() : 0;
        if (panel == panels_.end()) panel = panels_.first;
      }
      return bytes_at(gemm_.packed_b_->at(panel, block).words, blocking_.words_in(block) * gemm_.width_);
    }

    /// Leaves out the rows whose block is all zeros, as it is where a tap lies in a convolution's pad.
    void multiply_nonzero_rows(MicroGemm job) const {
      const QuantizedBlock all = job.a;
      float* out = job.out;
      for (int64_t row = 0; row < rows_.count; row += job.rows) {
        while (row < rows_.count && all.scales[row] == 0) ++row;
        job.rows = std::find(all.scales + row, all.scales + rows_.count, 0.0F) - (all.scales + row);
        job.a = {all.words + row * all.stride, all.stride, all.scales + row, all.starts + row};
        job.out = out + row * stride_;
        if (job.rows > 0) blocking_.word.gemm(job);
      }
    }

    /// Some rows of an operand, with their scales in one block.
    struct Scales {
      Range rows;
      QuantizedBlock block;
    };

    void note_noise(int64_t block, Scales channels, Scales positions) {
      if (positions.rows.first == 0 && channels.block.scales != nullptr)
        weight_noise_ += sum_of_squares(channels.block.scales, channels.rows.count);
      const bool is_first = channels.rows.first == 0;
      if (!tally_ && !is_first) return;
      if (!tally_) {
        position_noise_ += sum_of_squares(positions.block.scales, positions.rows.count);
        return;
      }
      if (channels.block.scales != nullptr)
        tally_->add_block(channels.rows, channels.block, positions.rows.count, positions.block);
      if (!is_first) return;
      double* noise = gemm_.guard_->position_noise() + positions.rows.first;
      if (block == 0) std::fill_n(noise, positions.rows.count, 0.0);
      add_column_squares({positions.block.scales, 0, 1, positions.rows.count}, 1, noise);
    }

    void finish(Range columns) {
      const float* sums = sums_ + (columns.first - columns_.first);
      const bool has_channel_rows = gemm_.a_.is_weights;
      if (tally_)
        tally_->add_results(has_channel_rows ? columns : rows_, has_channel_rows ? rows_ : columns, sums, stride_,
                            has_channel_rows);
      const Tile tile{rows_.first, rows_.count, columns.first, columns.count};
      if (gemm_.is_swapped_) {
        store_sums(problem_, true, tile, sums, stride_);
      } else if (problem_.epilogue != nullptr && !clamps_) {
        (*problem_.epilogue)(tile);
      }
    }

    Gemm& gemm_;
    const Matmul& problem_;
    const Blocking& blocking_;
    Range rows_;
    Range columns_;
    Range panels_;
    int64_t stride_;
    bool skips_zeros_;
    bool clamps_ = false;  ///< In the micro-kernel, which saves MobileNetV2 a tenth of its time.
    float* sums_ = nullptr;
    PackedRows packed_;
    std::optional<NoiseGuard::Tally> tally_;
    double weight_noise_ = 0;
    double position_noise_ = 0;  ///< Of all its positions, if there is no tally.
    std::span<const std::byte> next_rows_;
    int64_t row_bytes_ = 0;  ///< The share of those that each micro-kernel prefetches.
    alignas(64) Word own_panel_[kBlockWords * kMaxPanelWidth];
    float own_scales_[kMaxPanelWidth];
    float own_lengths_[kMaxPanelWidth];
    Word own_starts_[kMaxPanelWidth];
  };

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
  alignas(64) std::atomic<double> weight_noise_ = 0;  ///< The sum of the squared scales of the weights.
};

}  // namespace

void gemm_int8_by_scales(const Context& context, const Matmul& problem, const KnownScales& scales) {
  Gemm gemm(context, problem, micro_kernels().int8);
  gemm.keep_scales(scales);
  gemm.run();
}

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
    Gemm gemm(context, guard != nullptr ? guard->take_epilogue(problem) : problem, word, &equalization, guard);
    if (!gemm.run()) return std::nullopt;
    return gemm.unit_variance();
  });
}

}  // namespace milrun::kernels
