// Shares a ternary product among the threads: first the weights become table offsets, then each takes some rows.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/matmul/balance.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/register_tables.h"
#include "kernels/matmul/sum_tables.h"
#include "kernels/matrix.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kBlock = TernaryWeights::kBlock;
/// More lines would use each table more often, but their sums, 96 bytes each, would leave L2.
constexpr int64_t kMostLines = 2048;

class TernaryProduct {
 public:
  TernaryProduct(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                 std::span<const float> sizes, NoiseGuard* guard)
      : problem_(problem),
        weights_(weights),
        sizes_(sizes),
        guard_(guard),
        threads_(context.threads),
        blocks_(weights.blocks) {}

  bool run() {
    const int64_t step = round_up(ceil_div(problem_.n, ceil_div(problem_.n, kMostLines)), 16);
    for (int64_t first = 0; first < problem_.n && is_accurate_; first += step) {
      const Range lines{first, std::min(step, problem_.n - first)};
      const TableOffsets offsets = find_offsets(lines);
      const int64_t groups = ceil_div(problem_.m, kernels_.rows);
      const int64_t parts = ceil_div(threads_, groups);
      const int64_t part = round_up(ceil_div(lines.count, parts), 16);
      parallel_for(threads_, groups * ceil_div(lines.count, part), [&](int64_t task) {
        const int64_t row = task % groups * kernels_.rows;
        const int64_t skipped = task / groups * part;
        multiply_rows({row, std::min(kernels_.rows, problem_.m - row)},
                      {first + skipped, std::min(part, lines.count - skipped)}, from_line(offsets, skipped));
      });
    }
    return is_accurate_;
  }

 private:
  static TableOffsets from_line(TableOffsets offsets, int64_t line) {
    offsets.offsets += line * kPassTables;
    offsets.scales += line;
    return offsets;
  }

  TableOffsets find_offsets(Range lines) const {
    // One cache line more than a power of two keeps the passes in different cache sets.
    const int64_t padded = round_up(lines.count, 16);
    TableOffsets offsets{nullptr, (padded + 4) * kPassTables, nullptr, padded + 16};
    thread_local Buffer offset_buffer;
    thread_local Buffer scale_buffer;
    offsets.offsets = offset_buffer.reserve_for<std::uint16_t>(blocks_ * kBlockPasses * offsets.pass_stride);
    offsets.scales = scale_buffer.reserve_for<float>(blocks_ * offsets.block_stride);
    constexpr int64_t kPiece = 64;
    parallel_for(threads_, ceil_div(lines.count, kPiece), [&](int64_t piece) {
      const Range part{lines.first + piece * kPiece, std::min(kPiece, lines.count - piece * kPiece)};
      const TableOffsets out = from_line(offsets, piece * kPiece);
      kernels_.find_offsets(weights_.signs, weights_.indices + part.first * problem_.k / 4, part.count, blocks_, out);
      read_scales(weights_, part, {0, blocks_}, out.scales, out.block_stride);
    });
    return offsets;
  }

  void multiply_rows(Range rows, Range lines, const TableOffsets& offsets) {
    const int64_t width = kernels_.rows;
    thread_local Buffer sum_buffer;
    thread_local Buffer partial_buffer;
    alignas(64) float activations[kBlock * kMaxTableRows] = {};
    float signal[kMaxTableRows] = {};
    float noise[kMaxTableRows] = {};
    TableProduct job{activations,
                     nullptr,
                     offsets,
                     lines.count,
                     partial_buffer.reserve_for<std::int16_t>(lines.count * width),
                     sum_buffer.reserve_for<float>(lines.count * width),
                     signal,
                     noise};
    std::fill_n(job.sums, lines.count * width, 0.0F);
    for (int64_t block = 0; block < blocks_; ++block) {
      read_columns(problem_.a, rows, {block * kBlock, kBlock}, activations, width);
      job.weight_sizes = sizes_.data() + block * kBlock;
      kernels_.multiply(job);
      job.weights.offsets += kBlockPasses * offsets.pass_stride;
      job.weights.scales += offsets.block_stride;
    }
    TableNoise noises[kMaxTableRows];
    for (int64_t i = 0; i < rows.count; ++i) noises[i] = {signal[i], noise[i]};
    if (!are_accurate(std::span(noises).first(rows.count), sizes_)) is_accurate_ = false;
    float* out = problem_.out + rows.first * problem_.out_stride + lines.first;
    transpose(job.sums, width, lines.count, rows.count, out, problem_.out_stride);
    for (int64_t i = 0; i < rows.count && problem_.column_bias != nullptr; ++i) {
      float* row = out + i * problem_.out_stride;
      std::transform(row, row + lines.count, problem_.column_bias + lines.first, row, std::plus());
    }
    if (guard_ != nullptr && lines.first == 0) std::copy_n(noise, rows.count, guard_->position_noise() + rows.first);
    if (guard_ != nullptr && guard_->wants_ledgers()) {
      NoiseGuard::Ledger ledger(*guard_, rows, lines);
      ledger.add_noise(lines, &weights_.line_scales[lines.first],
                       kTableNoise * std::reduce(noise, noise + rows.count, 0.0));
      ledger.add_results(lines, out, problem_.out_stride, false);
    }
    if (problem_.epilogue != nullptr) (*problem_.epilogue)({rows.first, rows.count, lines.first, lines.count});
  }

  const Matmul& problem_;
  const TernaryWeights& weights_;
  std::span<const float> sizes_;
  NoiseGuard* guard_;  ///< May be null.
  SumTableKernels kernels_ = sum_table_kernels();
  int threads_;
  int64_t blocks_;
  std::atomic<bool> is_accurate_ = true;
};

}  // namespace

bool suits_ternary_lut(const Matmul& problem) {
  // With fewer rows of weights, building the LUTs takes longer than using them.
  constexpr int64_t kLeastChannels = 128;
  return problem.n >= kLeastChannels && sum_table_kernels().rows > 0 &&
         ternary_weights_of(problem.b, problem.n, problem.k) != nullptr;
}

bool gemm_ternary_lut(const Context& context, const Matmul& problem) {
  if (problem.row_bias != nullptr) return false;
  const TernaryWeights* weights = ternary_weights_of(problem.b, problem.n, problem.k);
  const Balance& balance = balance_of(context, problem.b, problem.n, problem.k);
  const std::span<const float> sizes = balance.for_activations;
  return NoiseGuard::run(context, problem, balance, [&](NoiseGuard* guard) -> std::optional<double> {
    const bool is_done = register_table_kernels().multiply != nullptr
                             ? multiply_by_register_tables(context, problem, *weights, sizes, guard)
                             : TernaryProduct(context, problem, *weights, sizes, guard).run();
    if (!is_done) return std::nullopt;
    const double squares = sum_of_squares(weights->line_scales.data(), problem.n);
    return kTableNoise * squares / static_cast<double>(problem.n * problem.k);
  });
}

}  // namespace milrun::kernels
