// Shares a ternary product by tables in registers among the threads. Each turns the weights that it needs into indices.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/register_tables.h"
#include "kernels/matmul/sum_tables.h"

namespace milrun::kernels {
namespace {

class LookupsProduct {
 public:
  LookupsProduct(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                 std::span<const float> sizes, NoiseGuard* guard)
      : problem_(problem),
        weights_(weights),
        sizes_(sizes),
        guard_(guard),
        threads_(context.threads),
        is_coarse_(context.arithmetic == Arithmetic::kAsInt8),
        noise_(problem.m) {}

  bool run() {
    constexpr int64_t kMostLines = 1024;
    // Finding the indices costs as much as three rows, so a thread with few rows takes fewer lines.
    constexpr int64_t kLeastRows = 24;
    const int64_t wanted = std::max(ceil_div(problem_.n, kMostLines),
                                    std::min<int64_t>(threads_, ceil_div(threads_ * kLeastRows, problem_.m)));
    const int64_t width = round_up(ceil_div(problem_.n, wanted), kLookupLines);
    const int64_t parts = ceil_div(problem_.n, width);
    const int64_t groups = ceil_div(problem_.m, kLookupRows);
    static std::atomic<std::uint64_t> next_id = 1;
    for (int64_t block = 0; block < weights_.blocks; block += kMostLookupBlocks) {
      const Range blocks{block, std::min(kMostLookupBlocks, weights_.blocks - block)};
      const std::uint64_t first_id = next_id.fetch_add(parts, std::memory_order_relaxed);
      parallel_for(threads_, parts * groups, [&](int64_t task) {
        const int64_t row = task % groups * kLookupRows;
        const int64_t line = task / groups * width;
        const Range lines{line, std::min(width, problem_.n - line)};
        multiply_rows({row, std::min(kLookupRows, problem_.m - row)}, lines, blocks,
                      lookups_of(first_id + task / groups, lines, blocks));
      });
    }
    if (guard_ != nullptr) std::ranges::transform(noise_, guard_->position_noise(), &TableNoise::noise);
    if (guard_ != nullptr && guard_->wants_ledgers()) {
      const double noise = std::reduce(guard_->position_noise(), guard_->position_noise() + problem_.m);
      guard_->add_noise_at_last(weights_.line_scales.data(), kTableNoise * noise);
    }
    return are_accurate(noise_, sizes_);
  }

 private:
  /// A thread's successive tasks mostly have the same weights, and so the same `id`.
  const Lookups& lookups_of(std::uint64_t id, Range lines, Range blocks) const {
    thread_local Buffer buffer;
    thread_local Lookups lookups;
    thread_local std::uint64_t found_id = 0;
    if (id == found_id) return lookups;
    found_id = 0;
    const int64_t padded = round_up(lines.count, kLookupLines);
    const int64_t index_bytes = blocks.count * padded / kLookupLines * kLookupBytes;
    std::byte* memory = buffer.reserve(index_bytes + blocks.count * padded * sizeof(float));
    lookups = {padded, blocks.count, memory, reinterpret_cast<float*>(memory + index_bytes)};
    const int64_t first = lines.first * problem_.k + blocks.first * TernaryWeights::kBlock;
    kernels_.find_indices(weights_.signs, weights_.indices + first / 4, problem_.k / 4, lines.count, lookups);
    if (padded > lines.count) std::fill_n(lookups.scales, blocks.count * padded, 0.0F);
    read_scales(weights_, lines, blocks, lookups.scales, padded);
    found_id = id;
    return lookups;
  }

  void multiply_rows(Range rows, Range lines, Range blocks, const Lookups& lookups) {
    const Range depth{blocks.first * TernaryWeights::kBlock, blocks.count * TernaryWeights::kBlock};
    float* out = problem_.out + rows.first * problem_.out_stride + lines.first;
    TableNoise unused[kLookupRows];
    LookupProduct job{.rows = rows.count,
                      .weight_sizes = sizes_.data() + depth.first,
                      .weights = lookups,
                      .out = out,
                      .out_stride = problem_.out_stride,
                      .accumulates = blocks.first > 0,
                      .bias = problem_.column_bias != nullptr ? problem_.column_bias + lines.first : nullptr,
                      .is_coarse = is_coarse_,
                      .noise = lines.first == 0 ? &noise_[rows.first] : unused};
    if (const float* floats = floats_of(problem_.a); floats != nullptr && is_row_major(problem_.a)) {
      job.row_stride = problem_.a.row_stride;
      job.activations = floats + rows.first * job.row_stride + depth.first;
    } else {
      thread_local Buffer scratch;
      auto* copy = scratch.reserve_for<float>(rows.count * depth.count);
      read_rows(problem_.a, rows, depth, copy, depth.count);
      job.row_stride = depth.count;
      job.activations = copy;
    }
    if (rows.count % 2 == 0 && lines.count == lookups.lines) {
      kernels_.multiply(job);
    } else {
      multiply_padded(job, lines.count);
    }
    if (blocks.end() < weights_.blocks) return;
    if (guard_ != nullptr && guard_->wants_ledgers())
      NoiseGuard::Ledger(*guard_, rows, lines).add_results(lines, out, problem_.out_stride, false);
    if (problem_.epilogue != nullptr) (*problem_.epilogue)({rows.first, rows.count, lines.first, lines.count});
  }

  /// For an odd number of rows, or a last strip that is not whole.
  void multiply_padded(const LookupProduct& given, int64_t columns) const {
    thread_local Buffer scratch;
    LookupProduct job = given;
    job.out_stride = job.weights.lines;
    job.out = scratch.reserve_for<float>(kLookupRows * job.out_stride);
    job.accumulates = true;
    std::fill_n(job.out, kLookupRows * job.out_stride, 0.0F);
    for (int64_t i = 0; i < job.rows; ++i) {
      const float* start = given.accumulates ? given.out + i * given.out_stride : given.bias;
      if (start != nullptr) std::copy_n(start, columns, job.out + i * job.out_stride);
    }
    kernels_.multiply(job);
    for (int64_t i = 0; i < job.rows; ++i)
      std::copy_n(job.out + i * job.out_stride, columns, given.out + i * given.out_stride);
  }

  const Matmul& problem_;
  const TernaryWeights& weights_;
  std::span<const float> sizes_;
  NoiseGuard* guard_;
  RegisterTableKernels kernels_ = register_table_kernels();
  int threads_;
  bool is_coarse_;
  std::vector<TableNoise> noise_;
};

}  // namespace

bool multiply_by_register_tables(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                                 std::span<const float> sizes, NoiseGuard* guard) {
  return LookupsProduct(context, problem, weights, sizes, guard).run();
}

}  // namespace milrun::kernels
