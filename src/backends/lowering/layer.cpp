// Chooses the kernel of a matmul, and its tiles. The thresholds follow from counts of threads and bytes, not from
// timings.
#include "backends/lowering/layer.h"

#include <algorithm>

#include "backends/gpu/device_state.h"
#include "ops/moves.h"

namespace milrun::backends {
namespace {

static_assert(kMaxEpilogue == kernels::kMaxStages);

constexpr int64_t kMostGemvRows = 8;
/// A GEMM's narrowest tile has 16 columns.
constexpr int64_t kLeastGemmColumns = 8;
constexpr int64_t kMostDirectDepth = 2048;

struct MatmulSizes {
  explicit MatmulSizes(const MatmulProblem& problem)
      : matrices(problem.end.result.shape.count(0, problem.end.result.rank() - 2)),
        rows(problem.end.result.shape[problem.end.result.rank() - 2]),
        columns(problem.end.result.shape.back()),
        depth(problem.b.shape.back()) {}

  int64_t tiles(int64_t tile_rows, int64_t tile_columns) const {
    return matrices * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns);
  }

  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// Matrices of A that meet the same B become one, if their rows are evenly spaced in every tensor.
void join_rows(MatmulProblem& problem) {
  std::vector<TensorRef*> tensors{&problem.a, &problem.end.result};
  if (problem.end.bias) tensors.push_back(&*problem.end.bias);
  for (TensorRef& operand : problem.end.operands) tensors.push_back(&operand);
  const int rows = problem.a.rank() - 2;
  for (int axis = rows - 1; axis >= 0; --axis) {
    const auto continues = [&](const TensorRef* tensor) {
      return tensor->shape[rows] == 1 || tensor->strides[axis] == tensor->strides[rows] * tensor->shape[rows];
    };
    if (problem.a.shape[axis] == 1 || problem.b.strides[axis] != 0 || !std::ranges::all_of(tensors, continues))
      continue;
    for (TensorRef* tensor : tensors) {
      if (tensor->shape[rows] == 1) tensor->strides[rows] = tensor->strides[axis];
      tensor->shape[rows] *= std::exchange(tensor->shape[axis], 1);
    }
    problem.b.shape[axis] = 1;
  }
}

bool is_dense_along_depth(const TensorRef& factor) { return factor.shape.back() == 1 || factor.strides.back() == 1; }

/// `alignment` is the number of elements that every row must start at a multiple of.
Reading reading_of(const TensorRef& factor, bool may_load_vectors, int64_t alignment) {
  if (!is_dense_along_depth(factor)) return Reading::kAlongRows;
  for (int axis = 0; axis < factor.rank() - 1; ++axis)
    may_load_vectors = may_load_vectors && (factor.shape[axis] == 1 || factor.strides[axis] % alignment == 0);
  return may_load_vectors && factor.shape.back() % 8 == 0 ? Reading::kVectors : Reading::kAlongDepth;
}

void set_factors(StepBuilder& builder, Launcher<MatmulParams>& launch, const MatmulProblem& problem) {
  MatmulParams& params = launch.params;
  params.depth = problem.b.shape.back();
  launch.read(params.a, problem.a);
  launch.set(Setting::kReadingA,
             problem.windows.empty() ? reading_of(problem.a, builder.is_aligned(problem.a), 4) : Reading::kWindows);
  launch.set(Setting::kRank, problem.windows.size());
  set_windows(params.windows, problem.windows);
  set_strides(params.b, problem.b);
  if (problem.weight != nullptr) {
    launch.read(params.weights, *problem.weight);
    launch.set(Setting::kRoundsWeights, problem.rounds_weight);
    launch.set(Setting::kReadingB, reading_of(problem.b, problem.weight->has_octets, 8));
  } else {
    launch.read(params.weights, problem.b);
    launch.set(Setting::kReadingB, reading_of(problem.b, builder.is_aligned(problem.b), 4));
  }
}

void launch_gemv(StepBuilder& builder, const MatmulProblem& problem, const MatmulSizes& sizes) {
  constexpr int kThreads = 128;
  const int subgroup = builder.device().subgroup_size();
  // Two columns share their loads of A, once there are enough columns to fill the device even so.
  const int columns = sizes.matrices * sizes.columns >= 16 * kBusyGroups ? 2 : 1;
  const int64_t tiles = ceil_div(sizes.columns, kThreads / subgroup * columns);
  Launcher<MatmulParams> launch(builder, KernelName::kGemv);
  set_factors(builder, launch, problem);
  set_layer(launch, launch.params.layer, problem.end);
  launch.params.column_tiles = divisor_of(tiles);
  launch.set(Setting::kRows, sizes.rows);
  launch.set(Setting::kColumns, columns);
  launch.finish({.groups = sizes.matrices * tiles,
                 .threads = kThreads,
                 .turns = ceil_div(sizes.depth, 8 * subgroup),
                 .turn_cost = 32 * (sizes.rows + 1) * columns});
}

void launch_direct_conv(StepBuilder& builder, const MatmulProblem& problem, const MatmulSizes& sizes) {
  const int64_t columns = std::min<int64_t>(sizes.columns, 4);
  Launcher<MatmulParams> launch(builder, KernelName::kDirectConv);
  set_factors(builder, launch, problem);
  set_layer(launch, launch.params.layer, problem.end);
  launch.params.row_tiles = divisor_of(sizes.rows);
  launch.params.column_tiles = divisor_of(ceil_div(sizes.columns, columns));
  launch.params.count = sizes.tiles(1, columns);
  launch.set(Setting::kColumns, columns);
  launch.finish_each(launch.params.count, sizes.depth * (columns + 1));
}

struct Tiling {
  KernelName kernel;
  int threads;
  int slab_rows;
  int slab_columns;
  int slabs;  ///< Along each side of a tile.
  int chunk;
};

/// Whether the larger tile still fills the device, and mostly holds results.
bool suits_large_tile(const MatmulSizes& sizes, int64_t rows, int64_t columns) {
  const int64_t tiles = sizes.tiles(rows, columns);
  return tiles >= kBusyGroups && tiles <= sizes.tiles(rows / 2, columns / 2) * 5 / 16;
}

Tiling choose_tiling(const Device& device, const MatmulProblem& problem, const MatmulSizes& sizes) {
  const std::optional<MatrixShape> matrix = problem.may_narrow ? device.matrix_shape() : std::nullopt;
  if (matrix && sizes.depth >= matrix->depth) {
    return {.kernel = KernelName::kGemmMatrix,
            .threads = 4 * device.subgroup_size(),
            .slab_rows = 2 * matrix->rows,
            .slab_columns = 2 * matrix->columns,
            .slabs = suits_large_tile(sizes, 8 * matrix->rows, 8 * matrix->columns) ? 4 : 2,
            .chunk = 32};
  }
  // A slab has 4096 results, and is square unless the result is thin.
  const int rows = sizes.columns <= 16   ? 256
                   : sizes.columns <= 32 ? 128
                   : sizes.rows <= 16    ? 16
                   : sizes.rows <= 32    ? 32
                                         : 64;
  const bool is_large = rows == 64 && suits_large_tile(sizes, 128, 128);
  return {.kernel = KernelName::kGemm,
          .threads = kGroupThreads,
          .slab_rows = rows,
          .slab_columns = 4096 / rows,
          .slabs = is_large ? 2 : 1,
          .chunk = rows == 64 && !is_large ? 32 : 16};
}

/// Few tiles are split along the depth to fill the device, and a great depth is split so that no thread runs for long.
int64_t choose_part_depth(const MatmulSizes& sizes, int64_t tiles) {
  constexpr int64_t kLeastDepth = 256;
  constexpr int64_t kMostDepth = 8192;
  constexpr int64_t kMostParts = 16;
  const int64_t parts =
      std::clamp<int64_t>(std::min(2 * kBusyGroups / tiles, sizes.depth / kLeastDepth), 1, kMostParts);
  return std::min(round_up(ceil_div(sizes.depth, tiles < kBusyGroups ? parts : 1), 32), kMostDepth);
}

void launch_sum_of_parts(StepBuilder& builder, const LayerEnd& end, const MatmulSizes& sizes,
                         const TensorRef& partial_sums) {
  Launcher<MatmulParams> launch(builder, KernelName::kSumParts);
  MatmulParams& params = launch.params;
  set_layer(launch, params.layer, end);
  launch.read(params.partial_sums, partial_sums);
  params.parts = divisor_of(partial_sums.shape[0]);
  params.count = end.result.count();
  params.row_tiles = divisor_of(sizes.rows);
  params.column_tiles = divisor_of(sizes.columns);
  launch.finish_each(params.count, partial_sums.shape[0]);
}

void launch_gemm(StepBuilder& builder, const MatmulProblem& problem, const MatmulSizes& sizes) {
  const Tiling tiling = choose_tiling(builder.device(), problem, sizes);
  const int64_t tile_rows = tiling.slabs * tiling.slab_rows;
  const int64_t tile_columns = tiling.slabs * tiling.slab_columns;
  const int64_t tiles = sizes.tiles(tile_rows, tile_columns);
  const int64_t part_depth = choose_part_depth(sizes, tiles);
  const int64_t parts = ceil_div(sizes.depth, part_depth);
  const TensorRef& result = problem.end.result;

  Launcher<MatmulParams> launch(builder, tiling.kernel);
  MatmulParams& params = launch.params;
  set_factors(builder, launch, problem);
  params.row_tiles = divisor_of(ceil_div(sizes.rows, tile_rows));
  params.column_tiles = divisor_of(ceil_div(sizes.columns, tile_columns));
  params.parts = divisor_of(parts);
  params.part_depth = part_depth;
  params.count = result.count();
  launch.set(Setting::kRows, tiling.slabs);
  launch.set(Setting::kColumns, tiling.slabs);
  launch.set(Setting::kChunk, tiling.chunk);
  if (tiling.kernel == KernelName::kGemmMatrix) {
    launch.set_matrix_shape();
  } else {
    launch.set(Setting::kThreadRows, tiling.slab_rows / 4);
  }
  const LaunchBuilder::Size size{.groups = tiles * parts,
                                 .threads = tiling.threads,
                                 .turns = 3 * part_depth,
                                 .turn_cost = tile_rows * tile_columns / tiling.threads};
  if (parts == 1) {
    set_layer(launch, params.layer, problem.end);
    launch.set(Setting::kRowsAreAdjacent, !is_dense_along_depth(result));
    return launch.finish(size);
  }
  const TensorRef partial_sums = builder.scratch({parts, result.count()});
  params.layer.rows = sizes.rows;
  params.layer.columns = sizes.columns;
  set_batch(params.layer.batch, result.shape.slice(0, result.rank() - 2));
  launch.write(params.partial_sums, partial_sums);
  launch.set(Setting::kIsSplit, true);
  launch.finish(size);
  launch_sum_of_parts(builder, problem.end, sizes, partial_sums);
}

}  // namespace

bool may_narrow(const ops::Call& call, std::initializer_list<const ops::Operand*> operands) {
  return call.context().arithmetic != kernels::Arithmetic::kFp32 &&
         std::ranges::all_of(operands, [](const ops::Operand* operand) { return operand->dtype == DType::kFp16; });
}

TensorRef stored_factor(StepBuilder& builder, const ops::Operand& operand, MatmulProblem& problem) {
  if (operand.constant == nullptr) return builder.operand(operand);
  problem.weight = &builder.weight(*operand.constant);
  problem.rounds_weight = builder.rounds() && operand.dtype == DType::kFp16 && operand.constant->as<Dense>() == nullptr;
  return TensorRef::dense(operand.dtype, operand.shape, nullptr);
}

void set_layer(LaunchBuilder& launch, Layer& field, const LayerEnd& end) {
  const Shape& shape = end.result.shape;
  field.rows = shape[shape.rank() - 2];
  field.columns = shape.back();
  launch.write(field.result, end.result);
  set_batch(field.batch, shape.slice(0, shape.rank() - 2));
  if (end.bias) launch.read(field.bias, *end.bias);
  launch.set(Setting::kHasBias, end.bias.has_value());
  std::uint32_t kinds = 0;
  auto operand = end.operands.begin();
  for (size_t i = 0; i < end.stages.size(); ++i) {
    const auto [kind, a, b, c, d] = end.stages[i];
    kinds |= (static_cast<std::uint32_t>(kind) + 1) << (4 * i);
    field.stages[i] = {a, b, c, d};
    if (has_operand(kind)) launch.read(field.operands[i], *operand++);
  }
  launch.set(Setting::kStages, kinds);
}

void set_windows(WindowAxis (&field)[3], std::span<const kernels::ConvAxis> axes) {
  for (size_t i = 0; i < std::size(field); ++i) {
    const kernels::ConvAxis axis = i < axes.size() ? axes[axes.size() - 1 - i] : kernels::ConvAxis();
    const double reach = static_cast<double>(std::max(axis.input, axis.output)) * static_cast<double>(axis.stride) +
                         static_cast<double>(axis.taps) * static_cast<double>(axis.dilation) +
                         static_cast<double>(axis.pad);
    if (reach >= kMostElements) throw Declined{"its windows reach too far"};
    field[i] = {.size = static_cast<int>(axis.input),
                .outputs = divisor_of(axis.output),
                .taps = divisor_of(axis.taps),
                .stride = divisor_of(axis.stride),
                .dilation = static_cast<int>(axis.dilation),
                .before = static_cast<int>(axis.pad)};
  }
}

void launch_matmul(StepBuilder& builder, MatmulProblem problem) {
  if (problem.windows.empty()) join_rows(problem);
  const MatmulSizes sizes(problem);
  if (!problem.windows.empty() && sizes.columns < kLeastGemmColumns && sizes.depth <= kMostDirectDepth)
    return launch_direct_conv(builder, problem, sizes);
  const bool is_thin = sizes.rows <= kMostGemvRows && sizes.depth <= kMostTurns * builder.device().subgroup_size();
  if (is_thin && is_dense_along_depth(problem.b)) return launch_gemv(builder, problem, sizes);
  launch_gemm(builder, problem, sizes);
}

}  // namespace milrun::backends
