// The ops that read and write the tensors kept between calls.
#include "ops/state.h"
#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

// read_state(input)
struct ReadState {
  static constexpr std::string_view name = "read_state";
  static constexpr int since = 18;
  static constexpr Param params[] = {{"input", kState}};
  static constexpr Properties properties = {
      .traits = kMoves | kReadsState, .flops = no_flops, .regions = needs_same_box_of_state, .bound = keeps_finite};

  static Types infer(const Call& call) { return {call.type("input")}; }

  static void run(const Call& call, Outputs out) {
    const StateBuffer& state = *call.tensor("input").state;
    parallel_ranges(call.context().threads, out[0].count(), kernels::kStreamGrain, [&](int64_t begin, int64_t end) {
      kernels::widen(state.type().dtype, state.data(), begin, end - begin, out[0].words() + begin);
    });
  }
};

// write_state(input, data)
struct WriteState {
  static constexpr std::string_view name = "write_state";
  static constexpr int since = 18;
  static constexpr Param params[] = {{"input", kState}, {"data", kTensor | kData}};

  static Types infer(const Call& call) {
    const TensorType& state = call.type("input");
    const TensorType& data = call.type("data");
    if (data.shape != state.shape || is_float(data.dtype) != is_float(state.dtype)) {
      fail("the data is {} {}, and the state is {} {}", to_string(data.dtype), data.shape, to_string(state.dtype),
           state.shape);
    }
    return {};
  }

  static void run(const Call& call, Outputs /*out*/) {
    const Operand& data = call.tensor("data");
    StateBuffer& state = *call.tensor("input").state;
    const DType dtype = state.type().dtype;
    std::byte* target = state.modify(0, data.count());
    parallel_ranges(call.context().threads, data.count(), kernels::kStreamGrain, [&](int64_t begin, int64_t end) {
      kernels::narrow(dtype, data.words() + begin, end - begin, target + stored_bytes(dtype, begin));
    });
  }

  /// It replaces the whole state, so nothing after it reads what was there before.
  static void regions(const RegionQuery& query) {
    const Box read = std::exchange(wanted_of_state(query), {});
    query.region.kind = read.is_empty ? StepRegion::Kind::kSkipped : StepRegion::Kind::kNarrowed;
    query.need("data", Box::whole(query.call.shape("data")), read);
  }

  static NormBound norm(const NormQuery& query) { return {max_norm_of_rows(query, "data")}; }

  static constexpr Properties properties = {
      .traits = kWritesState, .flops = no_flops, .regions = regions, .bound = keeps_finite, .norm = norm};
};

}  // namespace

Family state_ops() { return family<ReadState, WriteState>(); }

}  // namespace milrun::ops
