// Shares a ternary product among the threads: first the weights become table offsets, then each takes some rows.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/balance.h"
#include "kernels/matmul/matrix.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/sum_tables.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kBlock = TernaryWeights::kBlock;
/// More lines would use each table more often, but their sums, 96 bytes each, would leave L2.
constexpr int64_t kMostLines = 2048;

class TernaryProduct {
 public:
  TernaryProduct(const Context& context, const Product& product, const TernaryWeights& weights)
      : product_(product),
        weights_(weights),
        kernels_(sum_table_kernels()),
        threads_(context.threads),
        blocks_(product.depth / kBlock),
        sizes_(balance_of(context, product.right, product.columns, product.depth).for_activations) {
    const float mean_square =
        std::inner_product(sizes_.begin(), sizes_.end(), sizes_.begin(), 0.0F) / static_cast<float>(product.depth);
    // With weights of one size at every depth, the noise is at most kBlock times the signal, in their units.
    noise_weight_ = mean_square / (1.2F * kBlock);
  }

  bool run() {
    const int64_t step = round_up(ceil_div(product_.columns, ceil_div(product_.columns, kMostLines)), 16);
    for (int64_t first = 0; first < product_.columns && is_accurate_; first += step) {
      const Range lines{first, std::min(step, product_.columns - first)};
      const TableOffsets offsets = find_offsets(lines);
      const int64_t groups = ceil_div(product_.rows, kernels_.rows);
      const int64_t parts = ceil_div(threads_, groups);
      const int64_t part = round_up(ceil_div(lines.count, parts), 16);
      parallel_for(threads_, groups * ceil_div(lines.count, part), [&](int64_t task) {
        const int64_t row = task % groups * kernels_.rows;
        const int64_t skipped = task / groups * part;
        multiply_rows({row, std::min(kernels_.rows, product_.rows - row)},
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

  void find_scales(Range lines, const TableOffsets& out) const {
    const int64_t per_line = blocks_ / weights_.blocks_per_table;
    const int64_t first_table = lines.first / weights_.lines_per_table;
    const int64_t count = ((lines.end() - 1) / weights_.lines_per_table - first_table + 1) * per_line * 4;
    thread_local Buffer scratch;
    auto* entries = scratch.reserve_for<float>(count);
    decode_floats(*weights_.tables, first_table * per_line * 4, count, entries);
    for (int64_t block = 0; block < blocks_; ++block) {
      const float* entry = entries + block / weights_.blocks_per_table * 4 + weights_.unit_entry;
      float* scales = out.scales + block * out.block_stride;
      for (int64_t line = 0, used = lines.first % weights_.lines_per_table; line < lines.count; ++line) {
        scales[line] = *entry;
        if (++used < weights_.lines_per_table) continue;
        used = 0;
        entry += per_line * 4;
      }
    }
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
      kernels_.find_offsets(weights_.signs, weights_.indices + part.first * product_.depth / 4, part.count, blocks_,
                            out);
      find_scales(part, out);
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
      read_depths(product_.left, rows, {block * kBlock, kBlock}, activations, width);
      job.weight_sizes = sizes_.data() + block * kBlock;
      kernels_.multiply(job);
      job.weights.offsets += kBlockPasses * offsets.pass_stride;
      job.weights.scales += offsets.block_stride;
    }
    for (int64_t i = 0; i < rows.count; ++i) {
      // Huge activations that few weights use have drowned the others, or one is not finite.
      constexpr float kSilence = 1e-30F;
      if (!std::isfinite(signal[i] + noise[i]) || noise[i] * noise_weight_ > signal[i] + kSilence) is_accurate_ = false;
    }
    float* out = product_.out + rows.first * product_.out_stride + lines.first;
    transpose(job.sums, width, lines.count, rows.count, out, product_.out_stride);
    for (int64_t i = 0; i < rows.count && product_.column_bias != nullptr; ++i, out += product_.out_stride) {
      std::transform(out, out + lines.count, product_.column_bias + lines.first, out, std::plus());
    }
    if (product_.finish != nullptr) (*product_.finish)({rows.first, rows.count, lines.first, lines.count});
  }

  const Product& product_;
  const TernaryWeights& weights_;
  SumTableKernels kernels_;
  int threads_;
  int64_t blocks_;
  const std::vector<float>& sizes_;
  float noise_weight_;
  std::atomic<bool> is_accurate_ = true;
};

}  // namespace

bool multiply_ternary(const Context& context, const Product& product) {
  // With fewer lines, building the tables takes longer than using them.
  constexpr int64_t kLeastLines = 128;
  if (product.columns < kLeastLines || product.row_bias != nullptr || sum_table_kernels().rows == 0) return false;
  const TernaryWeights* weights = ternary_weights_of(product.right, product.columns, product.depth);
  return weights != nullptr && TernaryProduct(context, product, *weights).run();
}

}  // namespace milrun::kernels
