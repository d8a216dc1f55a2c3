// Widens a constant on each call, for a reader that needs plain elements when no room is left to keep a widened copy.
#include "kernels/decode.h"

#include "core/thread_pool.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

struct Decode {
  static constexpr std::string_view name = "decode";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kTensor | kStored}};
  static constexpr Properties properties = kCopyProperties;

  static Types infer(const Call& call) { return {{call.type("x").dtype, call.constant("x")->shape}}; }

  static void run(const Call& call, Outputs out) {
    parallel_ranges(call.context().threads, out[0].count(), kernels::kStreamGrain, [&](int64_t begin, int64_t end) {
      kernels::decode(*call.tensor("x").constant, begin, end - begin, out[0].words() + begin);
    });
  }
};

}  // namespace

Family decode_ops() { return family<Decode>(); }

}  // namespace milrun::ops
