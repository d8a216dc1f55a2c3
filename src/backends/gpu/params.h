// The parameters of the kernels. This file is both C++ and GLSL, and every member is made of 4-byte words, so the two
// lay it out alike. Strides are in elements.
#ifndef MILRUN_BACKENDS_GPU_PARAMS_H
#define MILRUN_BACKENDS_GPU_PARAMS_H

#ifdef __cplusplus
namespace milrun::backends {
using uint = unsigned int;  // NOLINT(readability-identifier-naming): GLSL's name
#endif

const int kMaxAxes = 8;
const int kBatchAxes = 3;
const int kMaxOperands = 16;
const int kMaxConstants = 64;
const int kMaxEpilogue = 8;

struct Address {
  uint low;
  uint high;
};

/// GPUs have no integer division. For n below 2^31, n / value = (high_word(n * multiplier) + n) >> shift.
struct Divisor {
  uint value;
  uint multiplier;
  uint shift;
};

/// Element i is in the block whose digits are i / spans[t] % counts[t], the most significant first.
struct Blocks {
  Divisor spans[2];
  Divisor counts[2];
};

/// Element i is (table[data[i]] - offset) * scale + outlier, less the parts that the settings leave out.
struct Stored {
  Address data;
  Address table;
  Blocks table_blocks;
  Divisor vector_stride;  ///< For a table whose entries are vectors: of the axis along which they lie.
  Divisor vector_length;
  Address scales;
  Address offsets;
  Blocks scale_blocks;
  Address outlier_mask;
  Address outlier_ranks;  ///< How many outliers come before each 128 elements.
  Address outliers;
};

/// In all kernels, axes are listed from the innermost.
struct Strided {
  Address data;
  int first;
  int strides[kMaxAxes];
};

struct ElementwiseParams {
  uint count;
  Divisor sizes[kMaxAxes];
  Strided result;
  uint constants[kMaxConstants];
  Strided inputs[kMaxOperands];
};

/// The first index that a call finds out of range.
struct Fault {
  uint is_set;
  uint step;
  int index;
  int size;
};

struct GatherParams {
  Stored x;
  Address indices;
  Address result;
  Address fault;
  uint step;
  uint count;
  uint wraps;
  Divisor slice_size;      ///< Of what one index picks.
  Divisor picks;           ///< From each block of `x`.
  Divisor sharing_blocks;  ///< Those that use the same indices.
  uint coordinates;
  int sizes[kMaxAxes];
};

/// A batch of matrices.
struct Matrices {
  Address data;
  int batch_strides[kBatchAxes];
  int row_stride;
  int column_stride;
};

struct StageNumbers {
  float a;
  float b;
  float c;
  float d;
};

/// Where a layer's sums go, and what is done to them on the way.
struct Layer {
  uint rows;
  uint columns;
  Divisor batch[kBatchAxes];
  Matrices result;
  Matrices bias;
  StageNumbers stages[kMaxEpilogue];
  Matrices operands[kMaxEpilogue];  ///< By stage.
};

/// As kernels::ConvAxis and kernels::PoolAxis.
struct WindowAxis {
  int size;
  Divisor outputs;
  Divisor taps;
  Divisor stride;
  int dilation;
  int before;
  int after;
};

/// For the kernels gemm, gemv, direct_conv and sum_parts. A is [rows, depth], and B is [columns, depth].
struct MatmulParams {
  Layer layer;
  Matrices a;
  Matrices b;  ///< Its elements are in `weights`.
  Stored weights;
  uint depth;
  Divisor row_tiles;
  Divisor column_tiles;
  Divisor parts;  ///< Into which the depth is split.
  uint part_depth;
  Address partial_sums;
  uint count;  ///< Of all results.
  WindowAxis windows[3];
};

struct Col2imParams {
  Layer layer;
  Matrices columns;  ///< [output channels and taps, input positions]
  uint count;
  Divisor positions;
  Divisor channels;
  WindowAxis windows[3];
};

struct PoolParams {
  Address x;
  Address result;
  uint count;
  WindowAxis windows[3];
};

struct ResizeParams {
  Address x;
  Address result;
  Address taps;  ///< An index and a fraction for each row of the result, and then for each column.
  uint count;
  uint height;
  uint width;
  Divisor rows;
  Divisor columns;
};

/// Axes of `x` and of the result.
struct Walk {
  uint count;
  Divisor sizes[kMaxAxes];
  int x_strides[kMaxAxes];
  int result_strides[kMaxAxes];
};

/// For the kernels reduce, softmax and normalize. A slice is the elements that differ only along the reduced axes.
struct SliceParams {
  Address x;
  Address result;
  Walk slices;
  Walk elements;
  // As in kernels::Norm.
  float divisor;
  float epsilon;
  Address gamma;
  Address beta;
  Divisor channels;
};

/// A batch of matrices for each head of a group that shares its keys.
struct Heads {
  Matrices matrices;
  int head_stride;
};

struct AttentionParams {
  Heads queries;
  Matrices keys;
  Matrices values;
  Heads bias;
  Heads mask;
  Heads result;
  Divisor batch[kBatchAxes];
  Divisor rows;     ///< Of one head.
  uint group_rows;  ///< Of all the heads of a group.
  uint positions;
  uint features;
  uint value_features;
  float scale;
  Divisor row_tiles;
  Divisor value_tiles;
  Divisor parts;  ///< Into which the positions are split.
  uint part_positions;
  Address partial_sums;  ///< For each part and row: the weighted values, the top score and the sum of the weights.
  uint all_rows;
};

#ifdef __cplusplus
}  // namespace milrun::backends
#endif
#endif
