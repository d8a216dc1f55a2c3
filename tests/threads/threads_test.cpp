// Many threads call one model. `make test-threads` runs this under ThreadSanitizer.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <latch>
#include <thread>
#include <vector>

#include "support/programs.h"

namespace milrun {
namespace {

constexpr int kCallers = 8;
constexpr int kCalls = 6;
constexpr int64_t kCacheRows = 64;

/// A decoder's layer: it attends to a cache in its state, and to a context that can be bound.
const char* const kLayer = R"((f16[1, ?, 128] x, f16[1, 48, 128] context, i32[3] begin, i32[3] end,
                               f16[1, ?, 64] mask, state f16[1, 64, 128] cache) {
  f16[1, ?, 128] normed = layer_norm(x = x, axes = [-1]);
  f16[1, ?, 128] q = linear(x = normed, weight = random f16[128, 128]);
  f16[1, ?, 128] k = linear(x = normed, weight = random f16[128, 128]);
  f16[1, 64, 128] old = read_state(input = cache);
  f16[1, 64, 128] changed = slice_update(x = old, update = k, begin = begin, end = end);
  write_state(input = cache, data = changed);
  f16[1, 64, 128] keys = read_state(input = cache);
  f16[1, ?, 128] mixed = scaled_dot_product_attention(query = q, key = keys, value = keys, attn_mask = mask);
  f16[1, 48, 128] memory = conv(x = context, weight = random f16[48, 48, 3], pad_type = "same");
  f16[1, 48, 128] memory_keys = linear(x = memory, weight = random f16[128, 128]);
  f16[1, ?, 128] crossed = scaled_dot_product_attention(query = mixed, key = memory_keys, value = memory);
  f16[1, ?, 128] hidden = add(x = crossed, y = x);
  f16[1, ?, 1024] wide = linear(x = hidden, weight = random f16[1024, 128]);
  f16[1, ?, 1024] active = gelu(x = wide);
  f16[1, ?, 256] logits = linear(x = active, weight = random f16[256, 1024]);
} -> (logits))";

/// The last row of each call's logits, and then the state. Callers differ in their inputs, shapes and options.
std::vector<std::vector<float>> decode(const Model& model, const Tensor& context, int caller) {
  const bool is_bound = model.function().inputs.size() == 4;
  State state = model.make_state();
  std::vector<std::vector<float>> results;
  int position = 0;
  for (int call = 0; call < kCalls; ++call) {
    const int rows = call == 0 ? 24 + caller : 1 + (caller + call) % 6;
    std::vector<float> x(rows * 128);
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>((i * 31 + caller * 7 + call) % 41) / 20 - 1;
    std::vector<float> mask(rows * kCacheRows, -INFINITY);
    for (int row = 0; row < rows; ++row) std::fill_n(&mask[row * kCacheRows], position + row + 1, 0.0F);
    TensorMap inputs{{"mask", Tensor({1, rows, kCacheRows}, mask)},
                     {"x", Tensor({1, rows, 128}, x)},
                     {"begin", Tensor({3}, std::vector{0, position, 0})},
                     {"end", Tensor({3}, std::vector{1, position + rows, 128})}};
    position += rows;
    if (!is_bound) inputs.set("context", context);
    CallOptions options{.state = &state};
    if ((caller + call) % 2 == 0) options.unread = {{"logits", 1, 0, -1}};
    const std::vector<float> logits = model.predict(inputs, options).at("logits").to_floats();
    results.emplace_back(logits.end() - 256, logits.end());
  }
  results.push_back(state.read("cache").to_floats());
  return results;
}

enum class Binding : std::uint8_t { kNone, kShared, kPerCaller };

void expect_single_threaded_results(Precision precision, Binding binding) {
  const test::Program program(kLayer);
  const Model alone = program.open({.precision = precision, .threads = 1});
  const Tensor context = alone.with_random_inputs({}).at("context");
  const auto bind = [&](const Model& model) { return model.with_bound_inputs({{"context", context}}); };

  // The model is new, so the callers also race for what it makes on first use.
  Model shared = program.open({.precision = precision, .threads = 3});
  if (binding == Binding::kShared) shared = bind(shared);
  std::vector<std::vector<std::vector<float>>> results(kCallers);
  {
    std::latch start(kCallers);
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller) {
      callers.emplace_back([&, caller] {
        start.arrive_and_wait();
        results[caller] =
            decode(binding == Binding::kPerCaller ? bind(shared.with_function("main")) : shared, context, caller);
      });
    }
  }
  for (int caller = 0; caller < kCallers; ++caller) {
    EXPECT_TRUE(results[caller] == decode(binding == Binding::kNone ? alone : bind(alone), context, caller)) << caller;
  }
  EXPECT_TRUE(results[0][1] != results[1][1]);
}

TEST(Threads, ShareAModel) {
  for (const Precision precision : {Precision::kAuto, Precision::kFp32, Precision::kInt8, Precision::kFp16}) {
    expect_single_threaded_results(precision, Binding::kNone);
  }
}

TEST(Threads, ShareAModelWithBoundInputs) { expect_single_threaded_results(Precision::kAuto, Binding::kShared); }

TEST(Threads, EachDeriveAModelFromOne) { expect_single_threaded_results(Precision::kAuto, Binding::kPerCaller); }

}  // namespace
}  // namespace milrun
