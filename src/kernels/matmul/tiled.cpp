// Cuts a product into tiles for the threads. The smaller operand is packed once and shared; each thread packs the part
// of the larger one that it needs just before it needs it. So a weight can stay in its file, as it is stored.
#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>

#include "core/thread_pool.h"
#include "kernels/matmul/balance.h"
#include "kernels/matmul/known_steps.h"
#include "kernels/matmul/lasting_copy.h"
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
/// The blocks of a line that are decoded together.
constexpr int64_t kChunkBlocks = 2;
/// The most that is packed for sharing at a time: 4 MB.
constexpr int64_t kSharedWords = int64_t{1} << 20;
/// The variance of a block's sum in int16, over the squares of both steps. Each operand's errors, of a twelfth of a
/// squared step, meet the other operand, which is at most 46300 steps long.
constexpr double kInt16Noise = 2 * 46300.0 * 46300 / 12;

template <class View>
struct Packed {
  std::shared_ptr<std::byte> memory;
  View view;
};

/// `count` cut into `parts` pieces, or fewer, that are multiples of `grain`.
struct Cut {
  Cut(Range whole, int64_t parts, int64_t grain)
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

class TiledProduct {
 public:
  TiledProduct(const Context& context, const Matmul& problem, const WordKernels& word, const Balance* balance = nullptr,
               NoiseGuard* guard = nullptr)
      : is_swapped_(problem.b.stored != nullptr && !may_prepack(*problem.b.stored, Prepack::kGemm) &&
                    problem.a.stored == nullptr),
        problem_(is_swapped_ ? swapped(problem) : problem),
        format_(micro_kernels(), word, problem_),
        width_(format_.kernels.width),
        threads_(threads_for(context, problem.m * problem.n * problem.k)),
        left_{problem_.a},
        right_{problem_.b},
        guard_(guard) {
    if (balance == nullptr) return;
    for (Side* side : {&left_, &right_})
      side->factors = (side->matrix.stored != nullptr ? balance->for_weights : balance->for_activations).data();
  }

  int64_t blocks() const { return format_.blocks; }

  bool run() {
    const Range rows{0, problem_.m};
    const Range columns{0, problem_.n};
    find_ready_operands();
    const int64_t shared_lines =
        std::max<int64_t>(kSharedWords / (format_.blocks * format_.block_words), kMaxTileColumns / 2);
    if (panels_) {
      // Rows keep each thread on the activations that it has just made, if there are enough of them.
      if (rows.count >= 3 * kStripRows * threads_) {
        split_rows(rows, columns);
      } else {
        split_columns(rows, columns);
      }
    } else if (rows.count >= columns.count || is_swapped_) {
      thread_local Buffer shared;
      const Cut parts(columns, ceil_div(columns.count, shared_lines), width_);
      for (int64_t i = 0; i < parts.count; ++i) {
        panels_ = pack_all_panels(shared, parts[i]);
        split_rows(rows, parts[i]);
      }
    } else if (lines_) {
      split_columns(rows, columns);
    } else {
      thread_local Buffer shared;
      const Cut parts(rows, ceil_div(rows.count, shared_lines), kStripRows);
      for (int64_t i = 0; i < parts.count; ++i) {
        lines_ = pack_all_lines(shared, parts[i]);
        split_columns(parts[i], columns);
      }
    }
    if (steps_ && is_finite_) steps_->mark_whole();
    return is_finite_;
  }

 private:
  void note(bool is_finite) {
    if (!is_finite) is_finite_ = false;
  }

  const DerivedCache& cache_in_format(const Matrix& matrix, int64_t lines) const {
    const int64_t variant =
        (std::countr_zero(static_cast<uint64_t>(format_.kernels.target)) * (kLongBlock + 1) + format_.block) * 8 +
        format_.word.per_word;
    return cache_of(matrix, lines, format_.depth, variant);
  }

  template <class View, class Pack>
  View kept(const Matrix& matrix, int64_t lines, const Pack& pack) {
    const auto build = [&] {
      Buffer buffer;
      View view = pack(buffer, Range{0, lines});
      std::shared_ptr<std::byte> memory = lasting_copy({buffer.as<std::byte>(), buffer.capacity()});
      view.scales = reinterpret_cast<float*>(memory.get()) + (view.scales - buffer.as<float>());
      view.words = reinterpret_cast<Word*>(memory.get());
      return Packed<View>{std::move(memory), view};
    };
    return cache_in_format(matrix, lines).get<Packed<View>>(build).view;
  }

  void find_ready_operands() {
    const Matrix& left = left_.matrix;
    const Matrix& right = right_.matrix;
    if (!format_.is_rounded() && is_row_major(left) && floats_of(left) != nullptr) {
      lines_ = Lines::in_place(floats_of(left), left.row_stride, format_);
    } else if (left.stored != nullptr && may_prepack(*left.stored, Prepack::kGemm)) {
      lines_ = kept<Lines>(left, problem_.m, [&](Buffer& buffer, Range all) { return pack_all_lines(buffer, all); });
      keeps_lines_ = true;
    } else if (left.stored != nullptr && format_.is_rounded()) {
      steps_.emplace(cache_in_format(left, problem_.m), problem_.m * format_.blocks);
      left_.known_steps = steps_->to_read();
    }
    if (right.stored != nullptr && may_prepack(*right.stored, Prepack::kGemm)) {
      panels_ =
          kept<Panels>(right, problem_.n, [&](Buffer& buffer, Range all) { return pack_all_panels(buffer, all); });
      keeps_panels_ = true;
    }
  }

  /// Of the tiles that pack the same lines, one `is_first`.
  void pack_left(Range rows, Range blocks, const Lines& lines, bool is_first) {
    note(pack_lines(format_, left_, rows, blocks, lines));
    float* steps = steps_ && is_first ? steps_->to_write() : nullptr;
    for (int64_t row = rows.first; steps != nullptr && row < rows.end(); ++row) {
      for (int64_t block = blocks.first; block < blocks.end(); ++block)
        steps[row * format_.blocks + block] = *lines.scales_at(row, block);
    }
  }

  Range columns_of(int64_t panel) const { return {panel * width_, std::min(width_, problem_.n - panel * width_)}; }
  Range panels_of(Range columns) const { return {columns.first / width_, ceil_div(columns.count, width_)}; }

  Lines pack_all_lines(Buffer& buffer, Range rows) {
    const Lines lines = Lines::in(buffer, format_, rows, {0, format_.blocks});
    const Cut parts(rows, ceil_div(rows.count, kTileRows), 1);
    parallel_for(threads_, parts.count, [&](int64_t i) {
      for (int64_t block = 0; block < format_.blocks; block += kChunkBlocks) {
        pack_left(parts[i], {block, std::min(kChunkBlocks, format_.blocks - block)}, lines, true);
      }
    });
    return lines;
  }

  Panels pack_all_panels(Buffer& buffer, Range columns) {
    const Panels panels = Panels::in(buffer, format_, panels_of(columns));
    const int64_t grain = ceil_div(kStreamGrain, format_.block * width_);
    parallel_ranges(threads_, panels.panels.count * format_.blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t panel = panels.panels.first + i / format_.blocks;
        const int64_t block = i % format_.blocks;
        note(pack_panel(format_, right_, columns_of(panel), block, panels.words_at(panel, block),
                        panels.scales_at(panel, block)));
      }
    });
    return panels;
  }

  void split_rows(Range rows, Range columns) {
    const Cut down =
        is_swapped_
            ? Cut(rows, ceil_div(rows.count, kTileRows), kTileRows)
            : Cut(rows, round_up(ceil_div(rows.count, kTileRows * (keeps_panels_ ? 2 : 1)), threads_), kStripRows);
    const int64_t column_parts = keeps_panels_ && !lines_ ? 1 : ceil_div(columns.count, kMaxTileColumns);
    run_tiles(down, Cut(columns, std::max(column_parts, threads_ / down.count), width_));
  }

  void split_columns(Range rows, Range columns) {
    // Few wide tiles if each has to pack its rows. Otherwise narrow ones, whose sums stay in L2 from block to block.
    constexpr int64_t kNarrowColumns = 128;
    const int64_t parts =
        lines_ ? round_up(ceil_div(columns.count, keeps_panels_ ? kMaxTileColumns : kNarrowColumns), threads_)
               : threads_;
    run_tiles(Cut(rows, ceil_div(rows.count, kMaxTileColumns), kStripRows), Cut(columns, parts, width_));
  }

  void run_tiles(const Cut& down, const Cut& across) {
    parallel_for(threads_, down.count * across.count, [&](int64_t i) {
      if (is_finite_) run_tile(down[i % down.count], across[i / down.count]);
    });
  }

  void run_tile(Range rows, Range columns) {
    const Tile tile{rows.first, rows.count, columns.first, columns.count};
    if (is_swapped_) {
      thread_local Buffer scratch;
      // One more cache line keeps the rows from falling in the same cache sets.
      const int64_t stride = round_up(columns.count, kMaxPanelWidth) + kMaxPanelWidth / 2;
      auto* sums = scratch.reserve_for<float>(rows.count * stride);
      sum_tile(rows, columns, sums, stride);
      store_sums(problem_, true, tile, sums, stride);
      return;
    }
    sum_tile(rows, columns, problem_.out + rows.first * problem_.out_stride + columns.first, problem_.out_stride);
    if (problem_.epilogue != nullptr) (*problem_.epilogue)(tile);
  }

  /// The results of an swapped tile lie in short pieces, which the CPU would not foresee.
  void prefetch_results(Range rows, Range columns) const {
    constexpr int64_t kLineFloats = 16;
    for (int64_t j = columns.first; j < columns.end(); ++j) {
      for (int64_t i = rows.first; i < rows.end(); i += kLineFloats)
        __builtin_prefetch(problem_.out + j * problem_.out_stride + i, 1, 2);
    }
  }

  /// Some lines, with their steps in one block.
  using Steps = std::pair<Range, const float*>;

  /// It opens the ledger on first use.
  void note_noise(std::optional<NoiseGuard::Ledger>& ledger, int64_t block, Steps rows, Steps columns) const {
    const bool has_channel_rows = left_.matrix.stored != nullptr;
    const auto [channels, channel_steps] = has_channel_rows ? rows : columns;
    const auto [positions, position_steps] = has_channel_rows ? columns : rows;
    if (!ledger && guard_->wants_ledgers()) ledger.emplace(*guard_, positions, channels);
    if (ledger)
      ledger->add_noise(channels, channel_steps, kInt16Noise * sum_of_squares(position_steps, positions.count));
    if (channels.first > 0) return;
    double* noise = guard_->position_noise() + positions.first;
    if (block == 0) std::fill_n(noise, positions.count, 0.0);
    add_column_squares({position_steps, 0, 1, positions.count}, 1, noise);
  }

  void sum_tile(Range rows, Range columns, float* sums, int64_t stride) {
    thread_local Buffer line_scratch;
    alignas(64) Word own_panel[kBlockWords * kMaxPanelWidth];
    const Range panels = panels_of(columns);
    thread_local Buffer scale_scratch;
    float* own_scales = panels_ ? nullptr : scale_scratch.reserve_for<float>(panels.count * width_);
    // This thread's next tile is most likely the next rows, so their weights are fetched during this one.
    const auto next_weights =
        keeps_lines_ ? std::span<const std::byte>() : stored_bytes_of(left_.matrix, {rows.end(), rows.count});
    const int64_t weight_bytes = std::ssize(next_weights) / (panels.count * format_.blocks);

    MicroGemm job{.rows = rows.count, .panel = own_panel, .out_stride = stride};
    job.row_bias = problem_.row_bias != nullptr ? problem_.row_bias + rows.first : nullptr;
    Lines lines = lines_.value_or(Lines());
    const bool has_channel_rows = left_.matrix.stored != nullptr;
    std::optional<NoiseGuard::Ledger> ledger;
    // The guard comes from another core while the first block is multiplied.
    for (size_t byte = 0; guard_ != nullptr && byte < sizeof(NoiseGuard); byte += 64)
      __builtin_prefetch(reinterpret_cast<const std::byte*>(guard_) + byte);
    for (int64_t block = 0; block < format_.blocks; ++block) {
      if (!lines_ && block % kChunkBlocks == 0) {
        const Range chunk{block, std::min(kChunkBlocks, format_.blocks - block)};
        lines = Lines::in(line_scratch, format_, rows, chunk);
        pack_left(rows, chunk, lines, columns.first == 0);
      }
      job.words = format_.words_in(block);
      job.a = lines.words_at(rows.first, block);
      job.a_stride = lines.row_stride;
      job.a_scales = lines.scales_at(rows.first, block);
      job.accumulates = block > 0;
      const bool is_last = block + 1 == format_.blocks;
      for (int64_t i = 0; i < panels.count; ++i) {
        const Range part = columns_of(panels.first + i);
        if (panels_) {
          job.panel = panels_->words_at(panels.first + i, block);
          job.panel_scales = panels_->scales_at(panels.first + i, block);
        } else {
          job.panel_scales = own_scales + i * width_;
          note(pack_panel(format_, right_, part, block, own_panel, own_scales + i * width_));
        }
        job.columns = part.count;
        job.out = sums + i * width_;
        job.column_bias = problem_.column_bias != nullptr ? problem_.column_bias + part.first : nullptr;
        if (keeps_panels_) {
          const Word* next = i + 1 < panels.count || is_last ? job.panel + panels_->panel_words
                                                             : panels_->words_at(panels.first, block + 1);
          job.upcoming = reinterpret_cast<const std::byte*>(next);
          job.upcoming_bytes = panels_->panel_words * int64_t{sizeof(Word)};
        } else if (keeps_lines_) {
          const Word* next = is_last ? lines.words_at(rows.end(), 0) : lines.words_at(rows.first, block + 1);
          job.upcoming_bytes = rows.count * lines.row_stride * int64_t{sizeof(Word)} / panels.count;
          job.upcoming = reinterpret_cast<const std::byte*>(next) + i * job.upcoming_bytes;
        } else {
          job.upcoming_bytes = weight_bytes;
          job.upcoming = next_weights.data() + (block * panels.count + i) * weight_bytes;
        }
        if (is_swapped_ && is_last) prefetch_results(rows, part);
        format_.word.gemm(job);
      }
      if (guard_ != nullptr) {
        const float* column_steps = panels_ ? panels_->scales_at(panels.first, block) : own_scales;
        note_noise(ledger, block, {rows, job.a_scales}, {columns, column_steps});
      }
    }
    if (ledger) ledger->add_results(has_channel_rows ? rows : columns, sums, stride, has_channel_rows);
  }

  bool is_swapped_;
  Matmul problem_;
  Format format_;
  int64_t width_;
  int threads_;
  Side left_;
  Side right_;
  NoiseGuard* guard_;  ///< May be null.
  /// Set while every tile can use them as they are.
  std::optional<Lines> lines_;
  std::optional<Panels> panels_;
  std::optional<KnownSteps> steps_;
  /// Whether they are a weight's lasting copy, and so unlikely to be in a cache.
  bool keeps_lines_ = false;
  bool keeps_panels_ = false;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

void gemm_fp32(const Context& context, const Matmul& problem) {
  TiledProduct(context, problem, micro_kernels().fp32).run();
}

bool gemm_quantized(const Context& context, const Matmul& problem) {
  const MicroKernels& kernels = micro_kernels();
  const WordKernels& word =
      context.arithmetic == Arithmetic::kAsInt8 && kernels.int8.gemm != nullptr ? kernels.int8 : kernels.int16;
  if (word.gemm == nullptr) return false;
  const bool is_left = problem.a.stored != nullptr;
  const Balance& balance =
      balance_of(context, is_left ? problem.a : problem.b, is_left ? problem.m : problem.n, problem.k);
  if (!balance.is_finite) return false;
  return NoiseGuard::run(context, problem, balance, [&](NoiseGuard* guard) -> std::optional<double> {
    TiledProduct tiled(context, problem, word, &balance, guard);
    if (!tiled.run()) return std::nullopt;
    // Each operand's errors are a twelfth of a squared step.
    return 2.0 / static_cast<double>(12 * tiled.blocks());
  });
}

}  // namespace milrun::kernels
