// Interprets a list of instructions a tile of about 1024 elements at a time: each instruction runs its loop over the
// whole tile, and leaves its values in a scratch tile for the next. The result's axes are first merged as far as the
// inputs' strides allow. If that leaves rows of at least a vector, the inputs are read in place; otherwise each is
// gathered into a tile.
#include "kernels/elementwise.h"

#include <algorithm>
#include <bit>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/elementwise_loops.h"

namespace milrun::kernels {
namespace {

/// Half a dozen tiles fit the L1 cache, and an instruction's loop runs long enough to hide its start.
constexpr int64_t kTile = 1024;
/// A row's last tile takes any rest that is narrower than a vector.
constexpr int64_t kTileRoom = kTile + kMinColumns;
/// Additions that are worth sharing with another thread.
constexpr int64_t kWorkGrain = 16384;

using Dims = std::array<int64_t, Shape::kMaxRank + 1>;

/// Room for a tile and a repeated value per instruction.
Word* scratch_words() {
  thread_local Buffer scratch;
  return scratch.reserve_for<Word>(kMaxInstructions * (kMinColumns + kTileRoom));
}

/// The short way, for a result of at most one tile whose inputs are all dense like it or single values. Planning
/// their loops would take longer than running them, which costs a small GRU that is written as a loop 6% of its time.
bool try_one_tile(const OpcodeLoop* loops, std::span<const Instruction> instructions,
                  std::span<const ElementwiseInput> inputs, const TensorRef& out) {
  const int64_t count = out.count();
  if (count > kTile) return false;
  const int64_t columns = std::max(count, kMinColumns);
  std::array<TileOperand, kMaxInstructions> values;
  Word* tile = scratch_words();
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (arity(instructions[i].opcode) != 0) continue;
    const TensorRef* input = instructions[i].opcode == Opcode::kInput ? inputs[instructions[i].value].tensor : nullptr;
    const int64_t size = input != nullptr ? input->count() : 1;
    if (size != 1 && (size != count || !input->is_dense())) return false;
    if (size >= kMinColumns) {
      values[i] = {input->words(), 0, -1};
      continue;
    }
    std::fill_n(tile, kMinColumns, input != nullptr ? *input->words() : instructions[i].value);
    if (size > 1) std::copy_n(input->words(), size, tile);
    values[i] = {tile, 0, size == 1 ? 0 : -1};
    tile += kMinColumns;
  }
  for (size_t i = 0; i < instructions.size(); ++i) {
    const auto& [opcode, operands, value] = instructions[i];
    if (arity(opcode) == 0) continue;
    Word* target = i + 1 == instructions.size() && count == columns ? out.words() : tile;
    loops[static_cast<size_t>(opcode)](values[operands[0]], values[operands[1]], values[operands[2]], 1, columns,
                                       target);
    values[i] = {target, 0, -1};
    tile += round_up(columns, kMinColumns);
  }
  if (count < columns) std::copy_n(values[instructions.size() - 1].data, count, out.words());
  return true;
}

/// The result's axes, innermost first, merged wherever every input allows. Axis 0 has the columns and axis 1 the rows.
/// The arrays are not cleared, which would take longer than a small op does.
struct Layout {
  Layout(std::span<const ElementwiseInput> inputs, const Shape& shape) {
    for (int back = 0; back < shape.rank(); ++back) {
      const int64_t size = shape[shape.rank() - 1 - back];
      if (size == 1) continue;
      bool merges = rank > 0;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const TensorRef& tensor = *inputs[i].tensor;
        const int axis = tensor.rank() - 1 - back + inputs[i].trailing_axes;
        const bool varies = axis >= 0 && axis < tensor.rank() && tensor.shape[axis] != 1;
        strides[i][rank] = varies ? tensor.strides[axis] : 0;
        merges = merges && strides[i][rank] == strides[i][rank - 1] * sizes[rank - 1];
      }
      if (merges) {
        sizes[rank - 1] *= size;
      } else {
        sizes[rank++] = size;
      }
      count *= size;
    }
    for (; rank < 2; ++rank) {
      sizes[rank] = 1;
      for (size_t i = 0; i < inputs.size(); ++i) strides[i][rank] = 0;
    }
  }

  /// The position of a row, on the axes from 1 up.
  void locate(int64_t row, Dims& index) const {
    for (int axis = 1; axis < rank - 1; ++axis) {
      index[axis] = row % sizes[axis];
      row /= sizes[axis];
    }
    index[rank - 1] = row;
  }

  /// Moves on by some rows, up to the end of axis 1.
  void advance(Dims& index, int64_t rows) const {
    index[1] += rows;
    for (int axis = 1; axis < rank - 1 && index[axis] == sizes[axis]; ++axis) {
      index[axis] = 0;
      ++index[axis + 1];
    }
  }

  int64_t offset(size_t input, const Dims& index) const {
    int64_t sum = 0;
    for (int axis = 1; axis < rank; ++axis) sum += index[axis] * strides[input][axis];
    return sum;
  }

  /// Whether an input's strides are `factor` times the result's: 1 for a dense one, and 0 for a single value.
  bool follows_result(size_t input, int64_t factor) const {
    for (int axis = 0; axis < rank; factor *= sizes[axis++]) {
      if (sizes[axis] != 1 && strides[input][axis] != factor) return false;
    }
    return true;
  }

  int rank = 0;
  int64_t count = 1;
  Dims sizes;
  std::array<Dims, kMaxInputs> strides;
};

/// One thread's run over a part of the result.
class Interpreter {
 public:
  Interpreter(const OpcodeLoop* loops, std::span<const Instruction> instructions,
              std::span<const ElementwiseInput> inputs, const Layout& layout, Word* out)
      : loops_(loops), instructions_(instructions), inputs_(inputs), layout_(layout), out_(out) {
    Word* splats = scratch_words();
    assign_tiles(splats + kMaxInstructions * kMinColumns);
    for (size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[i];
      if (instruction.opcode == Opcode::kInput && !layout.follows_result(instruction.value, 0)) {
        varying_[varying_count_++] = i;
      } else if (arity(instruction.opcode) == 0) {
        std::fill_n(splats, kMinColumns,
                    instruction.opcode == Opcode::kInput ? *data_of(instruction.value) : instruction.value);
        values_[i] = {splats, 0, 0};
        splats += kMinColumns;
      }
    }
  }

  /// For long rows that inputs have densely or as one value: tiles are rectangles, and inputs are read in place.
  /// Each row is split into `pieces`, and `begin` and `end` count those.
  void run_rectangles(int64_t pieces, int64_t begin, int64_t end) {
    const int64_t width = layout_.sizes[0];
    const int64_t max_rows = pieces == 1 ? std::max<int64_t>(kTile / width, 1) : 1;
    int64_t row = begin / pieces;
    int64_t piece = begin % pieces;
    Dims index;
    layout_.locate(row, index);
    while (begin < end) {
      const int64_t rows = std::min({max_rows, end - begin, layout_.sizes[1] - index[1]});
      const int64_t column = piece * kTile;
      const int64_t columns = piece == pieces - 1 ? width - column : kTile;
      for (const int i : varying()) values_[i] = rectangle(i, index, column, rows);
      run_instructions(rows, columns, out_ + row * width + column);
      begin += rows;
      if (++piece < pieces) continue;
      piece = 0;
      row += rows;
      layout_.advance(index, rows);
    }
  }

  /// For any layout: a tile is a run of the result's elements, and inputs that are not dense are gathered into one.
  void run_gathered(int64_t begin, int64_t end) {
    for (; begin < end; begin += kTile) {
      const int64_t count = std::min(kTile, end - begin);
      const bool is_short = count < kMinColumns;
      for (const int i : varying()) {
        const Word input = instructions_[i].value;
        if (!is_short && layout_.follows_result(input, 1)) {
          values_[i] = {data_of(input) + begin, 0, -1};
        } else {
          std::fill_n(tiles_[i], kMinColumns, 0);
          gather(input, begin, count, tiles_[i]);
          values_[i] = {tiles_[i], 0, -1};
        }
      }
      Word* last_tile = tiles_[instructions_.size() - 1];
      run_instructions(1, std::max(count, kMinColumns), is_short ? last_tile : out_ + begin);
      if (is_short) std::copy_n(last_tile, count, out_ + begin);
    }
  }

 private:
  std::span<const std::uint8_t> varying() const { return {varying_.data(), varying_count_}; }
  const Word* data_of(size_t input) const { return inputs_[input].tensor->words(); }

  /// Gives each instruction the first tile whose value is no longer needed, so that few tiles are touched.
  void assign_tiles(Word* tiles) {
    std::array<std::uint8_t, kMaxInstructions> slots;
    std::uint64_t free_slots = ~std::uint64_t{0};
    std::uint64_t assigned = 0;
    const auto assign = [&](size_t i) {
      if (((assigned >> i) & 1U) != 0) return;
      assigned |= std::uint64_t{1} << i;
      slots[i] = std::countr_zero(free_slots);
      free_slots &= free_slots - 1;
      tiles_[i] = tiles + slots[i] * kTileRoom;
    };
    // Inputs are all prepared before the first instruction runs, so they share with nothing.
    for (size_t i = 0; i < instructions_.size(); ++i) {
      if (arity(instructions_[i].opcode) == 0) assign(i);
    }
    // Going backward, a value comes alive at its last reader and dies at its own instruction.
    for (size_t i = instructions_.size(); i-- > 0;) {
      const int operands = arity(instructions_[i].opcode);
      if (operands == 0) continue;
      assign(i);
      for (int k = 0; k < operands; ++k) assign(instructions_[i].operands[k]);
      free_slots |= std::uint64_t{1} << slots[i];
    }
  }

  TileOperand rectangle(int at, const Dims& index, int64_t column, int64_t rows) const {
    const Word input = instructions_[at].value;
    const Dims& strides = layout_.strides[input];
    const Word* data = data_of(input) + layout_.offset(input, index);
    if (strides[0] == 1) return {data + column, strides[1], -1};
    for (int64_t i = 0; i < rows; ++i) std::fill_n(tiles_[at] + i * kMinColumns, kMinColumns, data[i * strides[1]]);
    return {tiles_[at], kMinColumns, 0};
  }

  void gather(size_t input, int64_t first, int64_t count, Word* tile) const {
    const int64_t width = layout_.sizes[0];
    const Dims& strides = layout_.strides[input];
    Dims index;
    layout_.locate(first / width, index);
    for (int64_t column = first % width; count > 0; column = 0) {
      const int64_t columns = std::min(width - column, count);
      const int64_t rows = columns == width ? std::min(count / width, layout_.sizes[1] - index[1]) : 1;
      const Word* data = data_of(input) + layout_.offset(input, index) + column * strides[0];
      if (rows > columns) {
        for (int64_t j = 0; j < columns; ++j) {
          for (int64_t i = 0; i < rows; ++i) tile[i * columns + j] = data[i * strides[1] + j * strides[0]];
        }
      } else {
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t j = 0; j < columns; ++j) tile[i * columns + j] = data[i * strides[1] + j * strides[0]];
        }
      }
      tile += rows * columns;
      count -= rows * columns;
      layout_.advance(index, rows);
    }
  }

  void run_instructions(int64_t rows, int64_t columns, Word* out) {
    for (size_t i = 0; i < instructions_.size(); ++i) {
      const Instruction& instruction = instructions_[i];
      const OpcodeLoop loop = loops_[static_cast<size_t>(instruction.opcode)];
      if (loop == nullptr) continue;
      Word* target = i + 1 == instructions_.size() ? out : tiles_[i];
      loop(values_[instruction.operands[0]], values_[instruction.operands[1]], values_[instruction.operands[2]], rows,
           columns, target);
      values_[i] = {target, columns, -1};
    }
  }

  const OpcodeLoop* loops_;
  std::span<const Instruction> instructions_;
  std::span<const ElementwiseInput> inputs_;
  const Layout& layout_;
  Word* out_;
  std::array<TileOperand, kMaxInstructions> values_;
  std::array<Word*, kMaxInstructions> tiles_;
  std::array<std::uint8_t, kMaxInstructions> varying_;  ///< The instructions that are inputs of more than one value.
  size_t varying_count_ = 0;
};

}  // namespace

void run_elementwise(const Context& context, std::span<const Instruction> instructions,
                     std::span<const ElementwiseInput> inputs, const TensorRef& out) {
  const OpcodeLoop* loops = opcode_loops(context.arithmetic);
  if (out.count() == 0 || try_one_tile(loops, instructions, inputs, out)) return;
  const Layout layout(inputs, out.shape);
  const int64_t width = layout.sizes[0];
  bool has_long_rows = width >= kMinColumns;
  for (size_t i = 0; i < inputs.size(); ++i) has_long_rows &= layout.strides[i][0] == 0 || layout.strides[i][0] == 1;
  int64_t work = 0;
  for (const Instruction& instruction : instructions) work += cost(instruction.opcode);

  if (has_long_rows) {
    const int64_t pieces = (width - kMinColumns) / kTile + 1;
    const int64_t grain = ceil_div(kWorkGrain, work * std::min(width, kTile));
    parallel_ranges(context.threads, layout.count / width * pieces, grain, [&](int64_t begin, int64_t end) {
      Interpreter(loops, instructions, inputs, layout, out.words()).run_rectangles(pieces, begin, end);
    });
  } else {
    constexpr int64_t kGatherCost = 8;
    const int64_t grain = round_up(kWorkGrain / (work + kGatherCost), kTile);
    parallel_ranges(context.threads, layout.count, grain, [&](int64_t begin, int64_t end) {
      Interpreter(loops, instructions, inputs, layout, out.words()).run_gathered(begin, end);
    });
  }
}

}  // namespace milrun::kernels
