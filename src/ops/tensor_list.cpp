#include "ops/tensor_list.h"

#include <array>

#include "core/buffer.h"
#include "core/memory.h"
#include "kernels/copy.h"

namespace milrun::ops {
namespace {

constexpr int kBranchBits = 3;

size_t child_of(int64_t index, int height) { return (index >> (kBranchBits * (height - 1))) % (1 << kBranchBits); }

}  // namespace

struct TensorList::Branch {
  std::array<std::shared_ptr<const void>, 1 << kBranchBits> children;
  MemoryCharge charge{sizeof(Branch)};
};

struct TensorList::Leaf {
  Shape shape;
  Buffer words;
  MemoryCharge charge{sizeof(Leaf)};
};

TensorList::TensorList(const TensorType& element, int64_t length, bool can_grow)
    : element_(element), length_(length), can_grow_(can_grow) {
  if (length < 0) fail_input("a list cannot have length {}", length);
  if (element.shape.is_static()) blank_shape_ = element.shape;
}

const Shape& TensorList::blank_shape() const {
  if (!blank_shape_)
    fail_input("a list of tensors of shape {} is read before anything is written to it", element_.shape);
  return *blank_shape_;
}

TensorRef TensorList::read(int64_t index) const {
  if (index < 0 || index >= length_) fail_input("index {} is out of range for a list of length {}", index, length_);
  const void* node = index >> (kBranchBits * height_) == 0 ? root_.get() : nullptr;
  for (int height = height_; height > 0 && node != nullptr; --height) {
    node = static_cast<const Branch*>(node)->children[child_of(index, height)].get();
  }
  if (const auto* leaf = static_cast<const Leaf*>(node))
    return TensorRef::dense(dtype(), leaf->shape, leaf->words.data());
  static const Word kZero = 0;
  return TensorRef::dense(dtype(), {}, &kZero).broadcast_to(blank_shape());
}

void TensorList::write(int64_t index, const TensorRef& value) {
  if (index < 0 || index >= (can_grow_ ? INT32_MAX : length_)) {
    fail_input("index {} is out of range for a list of length {}", index, length_);
  }
  if (!fits(value.shape, element_.shape) || value.is_float() != is_float(dtype())) {
    fail("the value is {} {}, and the list holds {} {}", to_string(value.dtype), value.shape, to_string(dtype()),
         element_.shape);
  }
  const auto leaf = std::make_shared<Leaf>(Leaf{value.shape, Buffer(checked_mul(value.count(), sizeof(Word)))});
  kernels::copy({}, value, TensorRef::dense(value.dtype, value.shape, leaf->words.data()));

  for (; index >> (kBranchBits * height_) != 0; ++height_) root_ = std::make_shared<Branch>(Branch{{root_}});
  std::shared_ptr<const void>* link = &root_;
  for (int height = height_; height > 0; --height) {
    const auto branch = std::make_shared<Branch>(*link ? *static_cast<const Branch*>(link->get()) : Branch{});
    *link = branch;
    link = &branch->children[child_of(index, height)];
  }
  *link = leaf;
  length_ = std::max(length_, index + 1);
  blank_shape_ = value.shape;
}

}  // namespace milrun::ops
