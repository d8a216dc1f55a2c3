// Attention, as one flash kernel. The heads that share their keys are one matrix of queries, so a decoder reads its
// cache once.
#include "ops/attention.h"

#include <algorithm>

#include "backends/lowering/layer.h"
#include "backends/lowering/rules.h"
#include "ops/moves.h"
#include "ops/state.h"

namespace milrun::backends {
namespace {

constexpr int64_t kKeyBlock = 64;

/// The batch axes of a group of heads, and the sizes of its matmuls.
struct AttentionSizes {
  Shape batch;
  int64_t group;
  int64_t rows;
  int64_t positions;
  int64_t features;
  int64_t value_features;

  int64_t group_rows() const { return group * rows; }
};

AttentionSizes sizes_of(const ops::Call& call, const ops::Operand& result) {
  const Shape scores = ops::scores_shape(call);
  const int64_t group = ops::group_of(call, ops::kKeyParams);
  if (group == 0 || group != ops::group_of(call, ops::kValueParams))
    throw Declined{"its keys or values are tiled in another way than by head"};
  Shape batch = scores.slice(0, scores.rank() - 2);
  if (group > 1) batch.back() /= group;
  return {.batch = batch,
          .group = group,
          .rows = scores[batch.rank()],
          .positions = scores.back(),
          .features = call.shape("query").back(),
          .value_features = result.shape.back()};
}

/// [batch..., positions, features]
TensorRef keys_or_values(StepBuilder& builder, const ops::Call& call, const ops::KvParams& params,
                         const AttentionSizes& sizes) {
  TensorRef tensor = call.tensor(params.tensor);
  if (const ops::Operand* state = call.optional(params.state)) {
    tensor.data = ops::advanced(builder.state(*state).data, ops::window_start(tensor));
  } else {
    tensor = builder.operand(call.tensor(params.tensor));
  }
  if (call.flag(params.is_transposed)) {
    std::swap(tensor.shape[tensor.rank() - 2], tensor.shape.back());
    std::swap(tensor.strides[tensor.rank() - 2], tensor.strides.back());
  }
  return tensor.broadcast_to(Shape(sizes.batch).append(Shape{sizes.positions, tensor.shape.back()}));
}

/// For a tensor with a matrix of that many columns for each head.
void touch_heads(LaunchBuilder& launch, Heads& field, const TensorRef& tensor, const AttentionSizes& sizes,
                 int64_t columns, bool is_written = false) {
  Shape shape = sizes.batch;
  if (sizes.group > 1) shape.back() *= sizes.group;
  TensorRef heads = tensor.broadcast_to(shape.append(Shape{sizes.rows, columns}));
  is_written ? launch.write(field.matrices, heads) : launch.read(field.matrices, heads);
  field.head_stride = field.matrices.batch_strides[0];
  field.matrices.batch_strides[0] *= static_cast<int>(sizes.group);
}

/// The result, with its axes in the order of the scores.
TensorRef unpermuted_result(StepBuilder& builder, const ops::Call& call, const ops::Operand& result) {
  const TensorRef stored = builder.result(result);
  TensorRef tensor = stored;
  const std::span<const int32_t> perm = call.ints("perm");
  for (int axis = 0; axis < std::ssize(perm); ++axis) {
    tensor.shape[perm[axis]] = stored.shape[axis];
    tensor.strides[perm[axis]] = stored.strides[axis];
  }
  return tensor;
}

MaskKind mask_kind(const ops::Call& call) {
  if (!call.has("attn_mask")) return MaskKind::kNone;
  if (call.tensor("attn_mask").is_float()) return call.flag("mask_fills") ? MaskKind::kFills : MaskKind::kAdds;
  return call.flag("mask_fills") ? MaskKind::kFillingBooleans : MaskKind::kBooleans;
}

/// With these, the kernel's shared memory stays within 32 KB.
struct FlashTiling {
  FlashTiling(const Device& device, const AttentionSizes& sizes, bool may_narrow)
      : uses_matrices(may_narrow && device.matrix_shape() && sizes.group_rows() > 16),
        rows(sizes.group_rows() > 16 ? 4 : 1),
        thread_rows(sizes.group_rows() > 8 ? 16 : 8),
        columns(std::min<int64_t>(ceil_div(sizes.value_features, 16), 8)),
        chunk(uses_matrices ? 8
              : rows == 1   ? 32
                            : 16) {}

  int threads() const { return 16 * thread_rows; }
  int64_t tile_rows() const { return int64_t{rows} * thread_rows; }
  /// Of one thread for one block of keys: to load both matmuls' operands, and to multiply them. A tile on matrix units
  /// may be computed twice.
  int64_t turns(int64_t features) const {
    const int64_t loads = ((tile_rows() + kKeyBlock) * round_up(features, 32) + kKeyBlock * 16 * columns) / threads();
    return (uses_matrices ? 2 : 1) * (loads + 2 * (round_up(features, 32) + kKeyBlock));
  }

  bool uses_matrices;
  int rows;
  int thread_rows;
  int64_t columns;
  int chunk;
};

void set_sizes(AttentionParams& params, const AttentionSizes& sizes, int64_t parts) {
  set_batch(params.batch, sizes.batch);
  params.rows = divisor_of(sizes.rows);
  params.group_rows = sizes.group_rows();
  params.all_rows = sizes.batch.count() * sizes.group_rows();
  params.positions = sizes.positions;
  params.features = sizes.features;
  params.value_features = sizes.value_features;
  params.parts = divisor_of(parts);
}

void launch_merge(StepBuilder& builder, const AttentionSizes& sizes, const TensorRef& partial_sums,
                  const TensorRef& result) {
  Launcher<AttentionParams> launch(builder, KernelName::kMergeAttention);
  set_sizes(launch.params, sizes, partial_sums.shape[0]);
  launch.params.row_tiles = divisor_of(sizes.group_rows());
  launch.params.value_tiles = divisor_of(sizes.value_features);
  launch.read(launch.params.partial_sums, partial_sums);
  touch_heads(launch, launch.params.result, result, sizes, sizes.value_features, true);
  launch.finish_each(result.count(), 2 * partial_sums.shape[0]);
}

void lower_attention(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const AttentionSizes sizes = sizes_of(call, results[0]);
  const FlashTiling tiling(
      builder.device(), sizes,
      may_narrow(call, {&call.tensor("query"), &call.tensor("key"), &call.tensor("value"), &results[0]}));
  const int64_t row_tiles = ceil_div(sizes.group_rows(), tiling.tile_rows());
  const int64_t value_tiles = ceil_div(sizes.value_features, 16 * tiling.columns);
  const int64_t tiles = sizes.batch.count() * row_tiles * value_tiles;
  // Few tiles are split along the positions to fill the device, and a long sequence so that no thread runs for long.
  const int64_t most_blocks = std::max<int64_t>(kMostTurns / tiling.turns(sizes.features), 1);
  const int64_t blocks =
      std::min(ceil_div(ceil_div(sizes.positions, kKeyBlock), ceil_div(kBusyGroups, tiles)), most_blocks);
  const int64_t parts = ceil_div(sizes.positions, blocks * kKeyBlock);

  Launcher<AttentionParams> launch(builder,
                                   tiling.uses_matrices ? KernelName::kAttentionMatrix : KernelName::kAttention);
  AttentionParams& params = launch.params;
  set_sizes(params, sizes, parts);
  params.scale = static_cast<float>(ops::attention_scale(call));
  params.row_tiles = divisor_of(row_tiles);
  params.value_tiles = divisor_of(value_tiles);
  params.part_positions = blocks * kKeyBlock;
  touch_heads(launch, params.queries, builder.operand(call.tensor("query")), sizes, sizes.features);
  if (call.has("bias")) touch_heads(launch, params.bias, builder.operand(call.tensor("bias")), sizes, sizes.positions);
  if (call.has("attn_mask"))
    touch_heads(launch, params.mask, builder.operand(call.tensor("attn_mask")), sizes, sizes.positions);
  const auto read = [&](Matrices& field, const ops::KvParams& names, Setting storage, Setting is_transposed) {
    const TensorRef tensor = keys_or_values(builder, call, names, sizes);
    launch.read(field, tensor);
    launch.set(storage, builder.is_stored_as_halves(tensor) ? Storage::kHalves : Storage::kWords);
    launch.set(is_transposed, call.flag(names.is_transposed));
  };
  read(params.keys, ops::kKeyParams, Setting::kKeyStorage, Setting::kKeysAreTransposed);
  read(params.values, ops::kValueParams, Setting::kValueStorage, Setting::kValuesAreTransposed);
  launch.set(Setting::kHasBias, call.has("bias"));
  launch.set(Setting::kMode, mask_kind(call));
  launch.set(Setting::kRows, tiling.rows);
  launch.set(Setting::kThreadRows, tiling.thread_rows);
  launch.set(Setting::kColumns, tiling.columns);
  launch.set(Setting::kChunk, tiling.chunk);
  if (tiling.uses_matrices) launch.set_matrix_shape();

  const LaunchBuilder::Size size{
      .groups = tiles * parts, .threads = tiling.threads(), .turns = blocks * tiling.turns(sizes.features)};
  const TensorRef result = unpermuted_result(builder, call, results[0]);
  if (parts == 1) {
    touch_heads(launch, params.result, result, sizes, sizes.value_features, true);
    return launch.finish(size);
  }
  const TensorRef partial_sums = builder.scratch({parts, params.all_rows, sizes.value_features + 2});
  launch.write(params.partial_sums, partial_sums);
  launch.set(Setting::kIsSplit, true);
  launch.finish(size);
  launch_merge(builder, sizes, partial_sums, result);
}

}  // namespace

std::span<const Rule> attention_rules() {
  static constexpr Rule kRules[] = {{"attention", lower_attention}, {"scaled_dot_product_attention", lower_attention}};
  return kRules;
}

}  // namespace milrun::backends
