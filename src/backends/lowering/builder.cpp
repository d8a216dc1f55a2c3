#include "backends/lowering/builder.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/device_state.h"
#include "ops/moves.h"

namespace milrun::backends {
namespace {

/// A stand-in pointer has its role above these bits. They hold its offset, which may be negative.
constexpr unsigned kOffsetBits = 44;

std::uintptr_t origin_of(size_t role) { return (role + 1) << kOffsetBits; }

[[noreturn]] void decline_size() { throw Declined{fmt::format("a tensor has {} elements or more", kMostElements)}; }

}  // namespace

int StepBuilder::role_of(const TensorRef& tensor) {
  return static_cast<int>((reinterpret_cast<std::uintptr_t>(tensor.data) - origin_of(0) / 2) >> kOffsetBits);
}

int64_t StepBuilder::first_of(const TensorRef& tensor) {
  const auto bytes = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data) - origin_of(role_of(tensor)));
  return bytes / int64_t{sizeof(Word)};
}

TensorRef StepBuilder::add(Role role, const TensorRef& layout, const TensorTraits& traits) {
  constexpr size_t kMostRoles = 1U << 16U;
  if (layout.count() >= kMostElements) decline_size();
  if (tensors_.size() == kMostRoles) throw Declined{"it has too many operands"};
  TensorRef tensor = layout;
  tensor.data = reinterpret_cast<void*>(origin_of(tensors_.size()));  // NOLINT(performance-no-int-to-ptr)
  lowered_.roles.push_back(std::move(role));
  tensors_.push_back(traits);
  return tensor;
}

TensorRef StepBuilder::operand(const ops::Operand& operand) {
  return add({Role::Kind::kOperand, id_of(operand)}, operand, {.misalignment = (*setup_.misalignment)(id_of(operand))});
}

TensorRef StepBuilder::result(const ops::Operand& result) {
  return add({Role::Kind::kResult, id_of(result)}, TensorRef::dense(result.dtype, result.shape, nullptr),
             {.is_rounded = setup_.rounds && result.dtype == DType::kFp16});
}

TensorRef StepBuilder::state(const ops::Operand& state) {
  const TensorRef tensor = stored_as_declared(state.state->type());
  lowered_.roles.back().value = id_of(state);
  return tensor;
}

TensorRef StepBuilder::stored_as_declared(const TensorType& type) {
  return add({Role::Kind::kState}, TensorRef::dense(type.dtype, type.shape, nullptr),
             {.element_bytes = bits_of(type.dtype) / 8});
}

TensorRef StepBuilder::scratch(const Shape& shape) {
  return add({.kind = Role::Kind::kScratch, .bytes = checked_mul(shape.count(), sizeof(Word))},
             TensorRef::dense(DType::kFp32, shape, nullptr), {});
}

TensorRef StepBuilder::table(std::vector<Word> words) {
  const TensorRef layout = TensorRef::dense(DType::kFp32, {std::ssize(words)}, nullptr);
  return add({.kind = Role::Kind::kTable, .table = std::move(words)}, layout, {});
}

TensorRef StepBuilder::fault() { return add({Role::Kind::kFault}, TensorRef::dense(DType::kInt32, {1}, nullptr), {}); }

const DeviceWeight& StepBuilder::weight(const Constant& constant) const {
  // Packed elements are indexed as such, and not by their bytes.
  if (constant.shape.count() >= (bits_of(constant.dtype) <= 16 ? 2 : 1) * kMostElements) decline_size();
  return setup_.weights->stored(constant);
}

void StepBuilder::will_write(const TensorRef& window) { lowered_.written = {window, window.strides, first_of(window)}; }

bool StepBuilder::is_aligned(const TensorRef& tensor) const {
  const TensorTraits& traits = tensors_[role_of(tensor)];
  return (traits.misalignment + first_of(tensor) * traits.element_bytes) % 16 == 0;
}

int LaunchBuilder::touch(Address& field, const TensorRef& tensor, bool is_written) {
  int64_t below = 0;
  int64_t above = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis)
    (tensor.strides[axis] < 0 ? below : above) += std::abs(tensor.strides[axis]) * (tensor.shape[axis] - 1);
  if (below + above >= kMostElements) decline_size();
  const int role = StepBuilder::role_of(tensor);
  const int64_t first = StepBuilder::first_of(tensor);
  const int bytes = step_.tensors_[role].element_bytes;
  accesses_.push_back({.role = role,
                       .begin = (first - below) * bytes,
                       .end = (first + above + 1) * bytes,
                       .is_written = is_written,
                       .field = static_cast<std::uint32_t>(reinterpret_cast<std::byte*>(&field) - params_.data())});
  return static_cast<int>(below);
}

void LaunchBuilder::set_matrix_shape() {
  const MatrixShape shape = *step_.device().matrix_shape();
  set(Setting::kMatrixRows, shape.rows);
  set(Setting::kMatrixColumns, shape.columns);
  set(Setting::kMatrixDepth, shape.depth);
}

int LaunchBuilder::write(Address& field, const TensorRef& tensor) {
  if (step_.tensors_[StepBuilder::role_of(tensor)].is_rounded) set(Setting::kRounds, true);
  return touch(field, tensor, true);
}

void LaunchBuilder::read(Stored& field, const DeviceWeight& weight) {
  field = weight.params;
  kernel_.settings.insert(kernel_.settings.end(), weight.settings.begin(), weight.settings.end());
}

void LaunchBuilder::read(Stored& field, const TensorRef& tensor) {
  set(Setting::kStorage, Storage::kWords);
  read(field.data, tensor);
}

void LaunchBuilder::read(Matrices& field, const TensorRef& tensor) {
  set_strides(field, tensor);
  read(field.data, tensor);
}

void LaunchBuilder::write(Matrices& field, const TensorRef& tensor) {
  set_strides(field, tensor);
  write(field.data, tensor);
}

void LaunchBuilder::finish(const Size& size, const void* end) {
  if (size.turns > kMostTurns) throw Declined{"one thread of its kernel would run for too long"};
  if (size.groups >= kMostElements) decline_size();
  set(Setting::kThreads, size.threads);
  set(Setting::kSubgroupSize, step_.device().subgroup_size());
  const auto cost = static_cast<std::uint64_t>(size.threads * std::max<int64_t>(size.turns, 1) * size.turn_cost);
  LoweredStep& lowered = step_.lowered_;
  lowered.launches.push_back({.launch = {.program = step_.device().compile(kernel_),
                                         .groups = static_cast<std::uint32_t>(size.groups),
                                         .group_cost = static_cast<std::uint8_t>(std::bit_width(cost))},
                              .params = {params_.data(), end != nullptr ? static_cast<const std::byte*>(end)
                                                                        : params_.data() + params_.size()},
                              .accesses = std::move(accesses_)});
  const std::string_view name = to_string(kernel_.name);
  if (!lowered.method.ends_with(name)) lowered.method += fmt::format("{}{}", lowered.method.empty() ? "" : "+", name);
}

void LaunchBuilder::finish_each(int64_t count, int64_t turns, const void* end) {
  finish({.groups = ceil_div(count, kGroupThreads), .turns = turns}, end);
}

void set_strides(Matrices& field, const TensorRef& tensor) {
  const int batch = tensor.rank() - 2;
  if (batch > kBatchAxes) throw Declined{fmt::format("it has more than {} batch axes", kBatchAxes)};
  for (int i = 0; i < batch; ++i) field.batch_strides[i] = static_cast<int>(tensor.strides[batch - 1 - i]);
  field.row_stride = static_cast<int>(tensor.strides[batch]);
  field.column_stride = static_cast<int>(tensor.strides[batch + 1]);
}

void set_batch(Divisor (&field)[kBatchAxes], const Shape& batch) {
  for (int i = 0; i < kBatchAxes; ++i) field[i] = divisor_of(i < batch.rank() ? batch[batch.rank() - 1 - i] : 1);
}

std::vector<SharedAxis> join_axes(const std::vector<SharedAxis>& axes) {
  std::vector<SharedAxis> joined;
  for (const SharedAxis& axis : axes) {
    if (axis.size == 1) continue;
    const auto continues = [&](int64_t inner, int64_t outer) { return outer == inner * joined.back().size; };
    if (!joined.empty() && std::ranges::equal(joined.back().strides, axis.strides, continues)) {
      joined.back().size *= axis.size;
    } else {
      joined.push_back(axis);
    }
  }
  return joined;
}

}  // namespace milrun::backends
