#include "arrays.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "milrun/error.h"

namespace milrun::python {
namespace {

using Pairing = std::pair<DType, nb::dlpack::dtype>;

constexpr Pairing kTypes[] = {
    {DType::kFp32, nb::dtype<float>()},
    {DType::kFp16, {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    {DType::kFp64, nb::dtype<double>()},
    {DType::kInt32, nb::dtype<std::int32_t>()},
    {DType::kInt64, nb::dtype<std::int64_t>()},
    {DType::kInt16, nb::dtype<std::int16_t>()},
    {DType::kInt8, nb::dtype<std::int8_t>()},
    {DType::kUint8, nb::dtype<std::uint8_t>()},
    {DType::kUint16, nb::dtype<std::uint16_t>()},
    {DType::kUint32, nb::dtype<std::uint32_t>()},
    {DType::kUint64, nb::dtype<std::uint64_t>()},
    {DType::kBool, nb::dtype<bool>()},
};

}  // namespace

Tensor borrow(const Array& array) {
  const Pairing* type = std::ranges::find(kTypes, array.dtype(), &Pairing::second);
  if (type == std::end(kTypes) || reinterpret_cast<std::uintptr_t>(array.data()) % array.itemsize() != 0) {
    throw Error(Error::Kind::kInput, "expected an aligned array of booleans, integers or floats");
  }
  return Tensor::borrow(type->first, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.data());
}

nb::object to_array(const Tensor& tensor) {
  auto copy = std::make_unique<Tensor>(tensor);
  const nb::capsule owner(copy.get(), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  void* data = copy.release()->data();
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype = std::ranges::find(kTypes, tensor.dtype(), &Pairing::first)->second;
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype).cast();
}

}  // namespace milrun::python
