#include "core/constant.h"

#include <algorithm>

#include "core/mapped_file.h"

namespace milrun {
namespace {

void collect_dense_parts(const Constant& constant, std::vector<const Constant*>& found) {
  if (constant.as<Dense>() && std::ranges::find(found, &constant) == found.end()) found.push_back(&constant);
  for (const Constant* part : constant.parts()) {
    if (part != nullptr) collect_dense_parts(*part, found);
  }
}

template <class T>
ConstantPtr copy_of(const TensorType& type, std::span<const T> values) {
  const auto bytes = std::as_bytes(values);
  return make_constant(type, {bytes.begin(), bytes.end()});
}

}  // namespace

std::array<const Constant*, 3> Constant::parts() const {
  if (const auto* affine = as<Affine>()) return {affine->data.get(), affine->scale.get(), affine->offset.get()};
  if (const auto* palette = as<Palette>()) return {palette->indices.get(), palette->table.get()};
  if (const auto* sparse = as<Sparse>()) return {sparse->mask.get(), sparse->values.get()};
  if (const auto* picked = as<Picked>()) return {picked->mask.get(), picked->source.get()};
  if (const auto* sum = as<Summed>()) return {sum->first.get(), sum->second.get()};
  return {};
}

bool Constant::is_loaded() const {
  if (const auto* dense = as<Dense>()) return dense->owner != nullptr;
  return std::ranges::all_of(parts(), [](const Constant* part) { return !part || part->is_loaded(); });
}

int64_t Constant::stored_size() const {
  if (as<Dense>()) return stored_bytes(dtype, shape.count());
  std::vector<const Constant*> dense_parts;
  collect_dense_parts(*this, dense_parts);
  int64_t total = 0;
  for (const Constant* part : dense_parts) total = checked_add(total, part->stored_size());
  return total;
}

ConstantPtr make_constant(const TensorType& type, std::vector<std::byte> bytes) {
  const int64_t expected = stored_bytes(type.dtype, type.shape.count());
  if (std::ssize(bytes) != expected) {
    fail("a constant of type {} {} has {} bytes instead of {}", to_string(type.dtype), type.shape, bytes.size(),
         expected);
  }
  const SharedBytes owned = SharedBytes::own(std::move(bytes));
  return make_stored(type, Dense{owned.bytes, owned.owner});
}

ConstantPtr make_floats(const Shape& shape, std::span<const float> values) {
  return copy_of({DType::kFp32, shape}, values);
}

ConstantPtr make_ints(const Shape& shape, std::span<const int32_t> values) {
  return copy_of({DType::kInt32, shape}, values);
}

ConstantPtr make_float(float value) { return make_floats({}, {&value, 1}); }

ConstantPtr make_int(int32_t value) { return make_ints({}, {&value, 1}); }

ConstantPtr make_bool(bool value) { return make_constant({DType::kBool, {}}, {static_cast<std::byte>(value)}); }

ConstantPtr make_string(std::string value) { return make_stored({DType::kString, {}}, Strings{{std::move(value)}}); }

ConstantPtr reinterpret(const ConstantPtr& dense, const TensorType& type) {
  const auto* form = dense->as<Dense>();
  if (!form) fail("expected a plain constant, found a compressed one");
  const int64_t needed = stored_bytes(type.dtype, type.shape.count());
  if (needed > dense->stored_size()) {
    fail("{} {} needs {} bytes, and its data has {}", to_string(type.dtype), type.shape, needed, dense->stored_size());
  }
  Dense result = *form;
  if (result.owner) result.bytes = result.bytes.first(needed);
  return make_stored(type, std::move(result));
}

}  // namespace milrun
