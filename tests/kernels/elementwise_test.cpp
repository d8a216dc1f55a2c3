#include "kernels/elementwise.h"

#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "support/padded_tensor.h"

namespace milrun::test {
namespace {

using kernels::Instruction;
using kernels::Opcode;
using enum Opcode;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class Out, class In>
std::vector<Out> run_step(const kernels::Context& context, Opcode opcode, const std::vector<In>& a,
                          const std::vector<In>& b) {
  std::vector<Out> out(a.size());
  const auto ref = [&](const void* data) { return TensorRef::dense(DType::kFp32, {std::ssize(a)}, data); };
  const TensorRef x = ref(a.data());
  const TensorRef y = ref(b.data());
  const Instruction instructions[] = {{kInput, {}, 0}, {kInput, {}, 1}, {opcode, {0, 1, 0}}};
  const kernels::ElementwiseInput inputs[] = {{&x, 0}, {&y, 0}};
  kernels::run_elementwise(context, instructions, inputs, ref(out.data()));
  return out;
}

/// Every binade, the range where activations bend, and the edges of each function.
std::vector<float> arguments() {
  std::vector<float> values = {0,      0.49999997F, 0.5F, 1,       1.5F,    2.5F,    88.7F, 88.8F, 103,
                               127.9F, 128,         149,  8388609, 0x1p31F, FLT_MAX, kInf,  kNan};
  for (double x = 1e-45; x < FLT_MAX; x *= 1.31) values.push_back(static_cast<float>(x));
  for (int i = 0; i < 1200; ++i) values.push_back(static_cast<float>(i * i) * 0.0000771F);
  for (int i = 1; i < 9000; i += 91) values.push_back(static_cast<float>(i * std::numbers::pi / 2));
  for (const float value : std::vector(values)) values.push_back(-value);
  return values;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct UnaryCase {
  const char* name;
  Opcode opcode;
  double (*reference)(double);
  double relative = 0;
  double absolute = 0;
};

const UnaryCase kUnaryCases[] = {
    {"copy", kCopy, [](double x) { return x; }},
    {"sign", kSign, [](double x) { return x > 0   ? 1
                                          : x < 0 ? -1
                                                  : x; }},
    {"floor", kFloor, std::floor},
    {"ceil", kCeil, std::ceil},
    {"round", kRound, std::nearbyint},
    {"sqrt", kSqrt, std::sqrt, 1e-7},
    {"exp", kExp, std::exp, 3e-7, 2e-45},
    {"exp2", kExp2, std::exp2, 3e-7, 2e-45},
    {"log", kLog, std::log, 2e-7},
    {"sin", kSin, std::sin, 3e-7},
    {"cos", kCos, std::cos, 3e-7},
    {"atan", kAtan, std::atan, 3e-7},
    {"tanh", kTanh, std::tanh, 3e-7},
    {"erf", kErf, std::erf, 4e-7, 2e-45},
    {"sigmoid", kSigmoid, logistic, 4e-7, 1e-38},
    {"silu", kSilu, [](double x) { return x * logistic(x); }, 4e-7, 1e-36},
    {"softplus", kSoftplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }, 5e-7, 2e-38},
    // The fit of erfc is good to 1.4e-7, which x / 2 multiplies.
    {"gelu", kGelu, [](double x) { return x < -40 ? 0 : x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 3e-7, 4e-7},
    {"gelu_tanh", kGeluTanh,
     [](double x) { return x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }, 4e-7, 1e-7},
    {"sinh", kSinh, std::sinh, 3e-7},
    {"cosh", kCosh, std::cosh, 3e-7},
    {"atanh", kAtanh, std::atanh, 3e-7},
};

TEST(Elementwise, FunctionsAreAccurateOverTheWholeRange) {
  const std::vector<float> x = arguments();
  for (const UnaryCase& test : kUnaryCases) {
    std::vector<double> expected(x.size());
    std::ranges::transform(x, expected.begin(), test.reference);
    EXPECT_NO_THROW(on_every_target([&](const kernels::Context& context) {
      require_close(run_step<float>(context, test.opcode, x, x), expected, test.relative, test.absolute);
    })) << test.name;
  }
}

TEST(Elementwise, QuickFormsBeatFp16) {
  constexpr double kSmallestRounding = 0x1p-12;
  std::vector<float> x = arguments();
  // The forms of GELU differ on whether it gives NaN or 0 there.
  std::erase(x, -kInf);
  for (const UnaryCase& test : kUnaryCases) {
    if (!kernels::has_fp16_form(test.opcode)) continue;
    std::vector<double> expected(x.size());
    std::ranges::transform(x, expected.begin(), test.reference);
    EXPECT_NO_THROW(on_every_target([&](const kernels::Context& context) {
      require_close(run_step<float>({context.threads, kernels::Arithmetic::kAsFp16}, test.opcode, x, x), expected,
                    kSmallestRounding / 2, test.opcode == kGelu ? 1e-6 : 1e-8);
    })) << test.name;
  }
}

TEST(Elementwise, WholePowersOfTwoAndTheirLogarithmsAreExact) {
  std::vector<float> exponents;
  std::vector<float> powers;
  std::vector<float> logarithms;
  for (int n = -149; n < 128; ++n) {
    exponents.push_back(static_cast<float>(n));
    powers.push_back(std::ldexp(1.0F, n));
    logarithms.push_back(static_cast<float>(n * std::numbers::ln2));
  }
  on_every_target([&](const kernels::Context& context) {
    EXPECT_EQ(run_step<float>(context, kExp2, exponents, exponents), powers);
    EXPECT_EQ(run_step<float>(context, kLog, powers, powers), logarithms);
  });
}

TEST(Elementwise, ConversionToIntegersSaturates) {
  const std::vector<float> x = {-1.9F, 1.9F, 16777218, 3e9F, -3e9F, kInf, -kInf, kNan};
  const std::vector<int32_t> expected = {-1, 1, 16777218, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN, 0};
  on_every_target([&](const auto& context) { EXPECT_EQ(run_step<int32_t>(context, kToInt, x, x), expected); });
}

/// Holds an instruction to `reference` on all pairs of the values.
template <class In, class Reference>
void check_pairs(Opcode opcode, const std::vector<In>& values, Reference reference) {
  using Out = decltype(reference(In(), In()));
  std::vector<In> a;
  std::vector<In> b;
  std::vector<std::conditional_t<std::is_same_v<Out, double>, double, int32_t>> expected;
  for (const In x : values) {
    for (const In y : values) {
      a.push_back(x);
      b.push_back(y);
      expected.push_back(reference(x, y));
    }
  }
  SCOPED_TRACE(static_cast<int>(opcode));
  on_every_target([&](const kernels::Context& context) {
    if constexpr (std::is_same_v<Out, double>) {
      require_close(run_step<float>(context, opcode, a, b), expected, 3e-7, 1e-44);
    } else {
      EXPECT_EQ(run_step<int32_t>(context, opcode, a, b), expected);
    }
  });
}

TEST(Elementwise, FloatPairs) {
  const std::vector<float> values = {0, 1e-40F, 0.3F, -0.3F, 2, -7, 1e30F, -FLT_MAX, kInf, -kInf, kNan};
  check_pairs(kAdd, values, std::plus<double>());
  check_pairs(kSub, values, std::minus<double>());
  check_pairs(kMul, values, std::multiplies<double>());
  check_pairs(kDiv, values, std::divides<double>());
  check_pairs(kMin, values, [](double x, double y) { return x < y || std::isnan(x) ? x : y; });
  check_pairs(kMax, values, [](double x, double y) { return x > y || std::isnan(x) ? x : y; });
  check_pairs(kLess, values, std::less<float>());
  check_pairs(kLessEqual, values, std::less_equal<float>());
  check_pairs(kEqual, values, std::equal_to<float>());
  check_pairs(kLeakyRelu, values, [](double x, double y) { return x < 0 ? x * y : x; });
  check_pairs(kElu, values, [](double x, double y) { return x < 0 ? std::expm1(x) * y : x; });
  check_pairs(kPow, values, [](double x, double y) { return std::pow(x, y); });
  check_pairs<float>(kMod, {0.25F, -1.5F, 2, -7, 6}, [](double x, double y) { return x - std::floor(x / y) * y; });
}

TEST(Elementwise, IntegerPairsAreExactAndNeverTrap) {
  const std::vector<int32_t> values = {0, 1, -1, 2, -7, 16777217, INT32_MAX, INT32_MIN};
  const auto floored = [](double x, double y) { return y == 0 ? 0 : static_cast<int64_t>(std::floor(x / y)); };
  check_pairs(kAddInt, values, std::plus<int64_t>());
  check_pairs(kSubInt, values, std::minus<int64_t>());
  check_pairs(kMulInt, values, std::multiplies<int64_t>());
  check_pairs(kAnd, values, std::bit_and<int32_t>());
  check_pairs(kOr, values, std::bit_or<int32_t>());
  check_pairs(kXor, values, std::bit_xor<int32_t>());
  check_pairs(kMinInt, values, [](int32_t x, int32_t y) { return std::min(x, y); });
  check_pairs(kMaxInt, values, [](int32_t x, int32_t y) { return std::max(x, y); });
  check_pairs(kLessInt, values, std::less<int32_t>());
  check_pairs(kEqualInt, values, std::equal_to<int32_t>());
  check_pairs(kDivInt, values, [](int64_t x, int64_t y) { return y == 0 ? 0 : x / y; });
  check_pairs(kFloorDivInt, values, floored);
  check_pairs(kModInt, values, [&](int64_t x, int64_t y) { return y == 0 ? 0 : x - floored(x, y) * y; });
  check_pairs<int32_t>(kPowInt, {1, -1, 2, -3, 9}, [](int x, int y) { return static_cast<int64_t>(std::pow(x, y)); });
}

/// The opcodes whose results are the same on every target.
float exact_step(Opcode opcode, float a, float b, float c) {
  switch (opcode) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kFloor:
      return std::floor(a);
    default:
      return std::min(std::max(a, b), c);
  }
}

TEST(Elementwise, AnyInstructionsOnAnyLayout) {
  check_property([](Trial& trial) {
    const Shape shape = any_shape();
    std::vector<PaddedTensor> tensors;
    std::vector<int> trailing;
    std::vector<Instruction> instructions = {{kConstant, {}, std::bit_cast<Word>(0.75F)}};
    for (int64_t left = Trial::between(1, 3); left > 0; --left) {
      Shape own = shape;
      if (Trial::flip()) {
        for (int64_t& size : own) size = Trial::flip() ? size : 1;
        own = own.slice(static_cast<int>(Trial::between(0, own.rank())), own.rank());
      }
      int ones = 0;
      while (ones < own.rank() && own[own.rank() - 1 - ones] == 1 && Trial::flip()) ++ones;
      instructions.push_back({kInput, {}, static_cast<Word>(tensors.size())});
      trial.add_extremes(tensors.emplace_back(trial, own.slice(0, own.rank() - ones)).values);
      trailing.push_back(ones);
    }
    const auto earlier = [&] { return static_cast<uint8_t>(Trial::between(0, std::ssize(instructions) - 1)); };
    for (int64_t left = Trial::between(1, 7); left > 0; --left) {
      const auto previous = static_cast<uint8_t>(instructions.size() - 1);
      instructions.push_back({Trial::one_of({kAdd, kSub, kMul, kFloor, kClamp}), {earlier(), previous, earlier()}});
    }

    std::vector<double> expected;
    std::vector<float> values(instructions.size());
    for (Shape index = Shape::filled(shape.rank(), 0); std::ssize(expected) < shape.count(); next_index(index, shape)) {
      for (size_t i = 0; i < instructions.size(); ++i) {
        const auto [opcode, operands, value] = instructions[i];
        values[i] = opcode == kConstant ? 0.75F
                    : opcode == kInput
                        ? tensors[value].at(index.slice(0, index.rank() - trailing[value]))
                        : exact_step(opcode, values[operands[0]], values[operands[1]], values[operands[2]]);
      }
      expected.push_back(values.back());
    }
    std::vector<TensorRef> refs(tensors.size());
    std::vector<kernels::ElementwiseInput> inputs;
    inputs.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) inputs.push_back({&(refs[i] = tensors[i].ref()), trailing[i]});
    on_every_target([&](const kernels::Context& context) {
      std::vector<float> out(shape.count(), -123);
      kernels::run_elementwise(context, instructions, inputs, TensorRef::dense(DType::kFp32, shape, out.data()));
      require_close(out, expected, 0, 0);
    });
  });
}

}  // namespace
}  // namespace milrun::test
