// The ops that draw random values. With a seed, every call gives the same ones; with none, or with -1, new ones.
#include "kernels/random.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

constexpr int64_t kNoSeed = -1;
constexpr Param kSeed = {"seed", kInt, kNoSeed};
constexpr Properties kRandomProperties = {
    .traits = kRandom, .flops = flops_per_output<1>, .regions = needs_everything, .bound = unbounded};

std::uint64_t seed_of(const Call& call) {
  const int64_t seed = call.integer("seed");
  return seed == kNoSeed ? kernels::fresh_seed() : seed;
}

std::span<float> floats_of(const Operand& out) { return {out.floats(), static_cast<size_t>(out.count())}; }

/// The result has the operand 'shape', and the type of the distribution's parameters.
Types infer_samples(const Call& call, std::initializer_list<ParamName> parameters) {
  TensorType type{DType::kFp32, Shape::of(call.ints("shape"))};
  if (!type.shape.is_static()) fail("'shape' has a negative size");
  call.integer("seed");
  for (const ParamName param : parameters) {
    call.number(param);
    if (call.has(param)) type.dtype = call.type(param).dtype;
  }
  return {type};
}

// random_uniform(shape, low = 0, high = 1, seed = -1)
struct RandomUniform {
  static constexpr std::string_view name = "random_uniform";
  static constexpr Param params[] = {{"shape", kInt}, {"low", kFloat, 0}, {"high", kFloat, 1}, kSeed};
  static constexpr Properties properties = kRandomProperties;

  static Types infer(const Call& call) { return infer_samples(call, {"low", "high"}); }

  static void run(const Call& call, Outputs out) {
    kernels::sample_uniform(call.context(), seed_of(call), call.number("low"), call.number("high"), floats_of(out[0]));
  }
};

// random_normal(shape, mean = 0, stddev = 1, seed = -1)
struct RandomNormal {
  static constexpr std::string_view name = "random_normal";
  static constexpr Param params[] = {{"shape", kInt}, {"mean", kFloat, 0}, {"stddev", kFloat, 1}, kSeed};
  static constexpr Properties properties = kRandomProperties;

  static Types infer(const Call& call) { return infer_samples(call, {"mean", "stddev"}); }

  static void run(const Call& call, Outputs out) {
    kernels::sample_normal(call.context(), seed_of(call), call.number("mean"), call.number("stddev"),
                           floats_of(out[0]));
  }
};

// random_bernoulli(shape, prob = 0.5, seed = -1)
struct RandomBernoulli {
  static constexpr std::string_view name = "random_bernoulli";
  static constexpr Param params[] = {{"shape", kInt}, {"prob", kFloat, 0.5}, kSeed};
  static constexpr Properties properties = kRandomProperties;

  static Types infer(const Call& call) { return infer_samples(call, {"prob"}); }

  static void run(const Call& call, Outputs out) {
    kernels::sample_bernoulli(call.context(), seed_of(call), call.number("prob"), floats_of(out[0]));
  }
};

// random_categorical(x, mode = "logits", size = 1, seed = -1)
// Example: random_categorical(x=f[2,5], mode="{logits|probs}", size=3, seed=7)
struct RandomCategorical {
  static constexpr std::string_view name = "random_categorical";
  static constexpr Param params[] = {{"x", kFloat | kData}, {"mode", kString | kOptional}, {"size", kInt, 1}, kSeed};
  static constexpr Properties properties = kRandomProperties;

  static bool takes_logits(const Call& call) { return call.choice("mode", {"logits", "probs"}) == 0; }

  static Types infer(const Call& call) {
    TensorType type = call.type("x");
    if (type.shape.rank() == 0 || type.shape.back() == 0) fail("'x' has shape {}, with no classes to draw", type.shape);
    type.shape.back() = call.integer("size");
    if (type.shape.back() < 0) fail("'size' is {}; expected at least 0", type.shape.back());
    takes_logits(call);
    call.integer("seed");
    return {type};
  }

  static void run(const Call& call, Outputs out) {
    kernels::sample_categorical(call.context(), seed_of(call), call.floats("x"), call.shape("x").back(),
                                takes_logits(call), floats_of(out[0]));
  }
};

}  // namespace

Family random_ops() { return family<RandomUniform, RandomNormal, RandomBernoulli, RandomCategorical>(); }

}  // namespace milrun::ops
