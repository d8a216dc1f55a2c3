// The ops on lists of tensors. For a result that is a list, `infer` gives the type of its elements.
#include "kernels/copy.h"
#include "ops/moves.h"
#include "ops/tensor_list.h"

namespace milrun::ops {
namespace {

// make_list(elem_shape, init_length = 1, dynamic_length = true, dtype = "fp32")
struct MakeList {
  static constexpr std::string_view name = "make_list";
  static constexpr Param params[] = {{"elem_shape", kInt | kString | kVariadic | kOptional},
                                     {"init_length", kInt | kData, 1},
                                     {"dynamic_length", kBool, true},
                                     {"dtype", kString | kOptional}};
  static constexpr Properties properties = {
      .traits = kMoves | kMakesList, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static TensorType element(const Call& call) {
    constexpr DType kTypes[] = {DType::kFp32, DType::kFp16, DType::kInt32, DType::kBool};
    TensorType type{kTypes[call.choice("dtype", {"fp32", "fp16", "int32", "bool"})]};
    const Operands sizes = call.tensors("elem_shape");
    for (size_t i = 0; i < sizes.size(); ++i) {
      // A string names a size that is not known yet.
      if (sizes[i].dtype == DType::kString) {
        type.shape.push_back(kUnknownDim);
      } else {
        for (const int64_t size : call.ints(sizes[i])) type.shape.push_back(std::max(size, kUnknownDim));
      }
    }
    return type;
  }

  static Types infer(const Call& call) { return {element(call)}; }

  static void run(const Call& call, Outputs out) {
    out[0].list = std::make_shared<TensorList>(element(call), call.integer("init_length"), call.flag("dynamic_length"));
  }
};

// list_length(ls)
struct ListLength {
  static constexpr std::string_view name = "list_length";
  static constexpr Param params[] = {{"ls", kList | kData}};
  static constexpr Properties properties = {
      .traits = kNoTraits, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static Types infer(const Call& /*call*/) { return {{DType::kInt32, {}}}; }
  static void run(const Call& call, Outputs out) { *out[0].ints() = static_cast<int32_t>(call.list("ls").length()); }
};

// list_write(ls, index, value)
struct ListWrite {
  static constexpr std::string_view name = "list_write";
  static constexpr Param params[] = {{"ls", kList | kData}, {"index", kInt | kData}, {"value", kTensor | kStrided}};
  static constexpr Properties properties = {
      .traits = kMoves | kMakesList, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static Types infer(const Call& call) { return {call.type("value")}; }

  static void run(const Call& call, Outputs out) {
    const auto list = std::make_shared<TensorList>(call.list("ls"));
    list->write(call.integer("index"), call.tensor("value"));
    out[0].list = list;
  }
};

// list_read(ls, index)
struct ListRead {
  static constexpr std::string_view name = "list_read";
  static constexpr Param params[] = {{"ls", kList}, {"index", kInt}};
  static constexpr Properties properties = {
      .traits = kMoves, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static TensorRef source(const Call& call) { return call.list("ls").read(call.integer("index")); }
  static Types infer(const Call& call) { return {source(call)}; }
  static void run(const Call& call, Outputs out) { kernels::copy(call.context(), source(call), out[0]); }
};

TensorRef row_of(TensorRef tensor, int64_t row) {
  narrow_axis(tensor, 0, row, 1);
  erase_axis(tensor, 0);
  return tensor;
}

// list_gather(ls, indices)
struct ListGather {
  static constexpr std::string_view name = "list_gather";
  static constexpr Param params[] = {{"ls", kList}, {"indices", kInt | kIndices}};
  static constexpr Properties properties = {
      .traits = kMoves, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static Types infer(const Call& call) {
    const TensorList& list = call.list("ls");
    const auto indices = call.ints("indices");
    Shape shape = indices.empty() ? list.blank_shape() : list.read(indices.front()).shape;
    for (const int32_t index : indices) {
      const Shape other = list.read(index).shape;
      if (other != shape) fail_input("cannot gather list elements of the shapes {} and {}", shape, other);
    }
    shape.insert(0, std::ssize(indices));
    return {{list.dtype(), shape}};
  }

  static void run(const Call& call, Outputs out) {
    int64_t row = 0;
    for (const int32_t index : call.ints("indices")) {
      kernels::copy(call.context(), call.list("ls").read(index), row_of(out[0], row++));
    }
  }
};

// list_scatter(ls, indices, value)
struct ListScatter {
  static constexpr std::string_view name = "list_scatter";
  static constexpr Param params[] = {
      {"ls", kList | kData}, {"indices", kInt | kData | kIndices}, {"value", kTensor | kStrided}};
  static constexpr Properties properties = {
      .traits = kMoves | kMakesList, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

  static Types infer(const Call& call) {
    const Shape& value = shape_of_rank(call, "value", 1, Shape::kMaxRank);
    check_shape(call, "indices", {value[0]});
    return {{call.type("value").dtype, value.slice(1, value.rank())}};
  }

  static void run(const Call& call, Outputs out) {
    const auto list = std::make_shared<TensorList>(call.list("ls"));
    int64_t row = 0;
    for (const int32_t index : call.ints("indices")) list->write(index, row_of(call.tensor("value"), row++));
    out[0].list = list;
  }
};

}  // namespace

Family list_ops() { return family<MakeList, ListLength, ListWrite, ListRead, ListGather, ListScatter>(); }

}  // namespace milrun::ops
