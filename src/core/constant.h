// Constants in their stored form. A compressed one is a small tree of dense ones, such as indices and a table, and is
// never expanded as a whole.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/derived_cache.h"
#include "core/tensor_ref.h"

namespace milrun {

struct Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

/// Where a program says that a constant's bytes are.
struct BlobRef {
  std::string path;          ///< As written, such as "@model_path/weights/weight.bin".
  std::uint64_t offset = 0;  ///< Of the blob's record.
};

/// Row-major elements in the constant's own type. Sub-byte types form one bit stream, low bits first.
struct Dense {
  std::span<const std::byte> bytes;   ///< Aligned for the element type.
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive. Null while a blob is not yet bound.
  std::optional<BlobRef> blob;
};

struct Strings {
  std::vector<std::string> values;
};

/// (data - offset) * scale. `scale` and `offset` share a shape of the data's rank, and each entry covers a block.
struct Affine {
  ConstantPtr data;
  ConstantPtr scale;
  ConstantPtr offset;  ///< May be null.
};

/// Entries of a table, chosen by unsigned indices. The table's shape is one block count per axis of the indices,
/// then the number of entries (2 to the power of the indices' bits, at most 256), then the length of an entry, which
/// lies along `vector_axis` of the result.
struct Palette {
  ConstantPtr indices;
  ConstantPtr table;
  int vector_axis = 0;
};

/// Zero where `mask` is 0, and the next of `values` where it is 1. The mask is dense uint1.
struct Sparse {
  ConstantPtr mask;
  ConstantPtr values;
};

/// The inverse of Sparse: the elements of `source` where `mask`, dense uint1 and of the same shape, is 1.
struct Picked {
  ConstantPtr mask;
  ConstantPtr source;
};

/// The sum of two float constants of one shape. Only passes make it. If one of the two is sparse, it is `second`.
struct Summed {
  ConstantPtr first;
  ConstantPtr second;
};

/// A tensor that is known before a call, in the form in which it is stored. kernels/decode.h reads its elements.
struct Constant : TensorType, std::enable_shared_from_this<Constant> {
  using AnyForm = std::variant<Dense, Strings, Affine, Palette, Sparse, Picked, Summed>;

  Constant(const TensorType& type, AnyForm form) : TensorType(type), form(std::move(form)) {}

  AnyForm form;
  /// What kernels have worked out from the elements.
  DerivedCache derived;

  template <class Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }

  /// The constants that a compressed one is made of; unused places are null.
  std::array<const Constant*, 3> parts() const;
  /// False while any part is in a weight file that has not been opened.
  bool is_loaded() const;
  /// The bytes of all its parts.
  int64_t stored_size() const;
};

/// A dense constant that owns `bytes`, whose size must fit the type.
ConstantPtr make_constant(const TensorType& type, std::vector<std::byte> bytes);
ConstantPtr make_floats(const Shape& shape, std::span<const float> values);
ConstantPtr make_ints(const Shape& shape, std::span<const int32_t> values);
ConstantPtr make_float(float value);
ConstantPtr make_int(int32_t value);
ConstantPtr make_bool(bool value);
ConstantPtr make_string(std::string value);

template <class Form>
ConstantPtr make_stored(const TensorType& type, Form form) {
  return std::make_shared<Constant>(type, std::move(form));
}

/// The bytes of a dense constant, read as another type or shape that needs no more of them.
ConstantPtr reinterpret(const ConstantPtr& dense, const TensorType& type);

}  // namespace milrun
