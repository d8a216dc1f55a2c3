// Every op must choose its properties, and they must agree with the rest of its definition.
#include "ops/registry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace milrun::ops {
namespace {

class EveryOp : public testing::TestWithParam<const OpDef*> {
 protected:
  const OpDef& def = *GetParam();
};

TEST_P(EveryOp, ChoosesItsProperties) {
  EXPECT_NE(def.properties.traits, 0U) << "set .traits, to kNoTraits if none applies";
  EXPECT_NE(def.properties.flops, nullptr) << "set .flops, to no_flops if it does no arithmetic";
  EXPECT_NE(def.properties.regions, nullptr) << "set .regions, to needs_everything if it cannot skip padding";
  EXPECT_NE(def.properties.bound, nullptr) << "set .bound, to unbounded if finite operands can give inf or NaN";
}

TEST_P(EveryOp, HasTraitsThatAgreeWithEachOther) {
  const auto implies = [&](unsigned trait, unsigned other) { return !def.has(trait) || def.has(other); };
  EXPECT_FALSE(def.has(kNoTraits) && def.has(~kNoTraits));
  EXPECT_TRUE(implies(kComparison | kPiecewise, kDecision));
  EXPECT_TRUE(implies(kConvolution, kMatmul));
  EXPECT_TRUE(implies(kGather | kReadsState, kMoves));
  EXPECT_TRUE(implies(kCast, kElementwise));
}

TEST_P(EveryOp, HasTheMembersThatItsTraitsPromise) {
  EXPECT_EQ(def.has(kConstexpr), def.fold_constexpr != nullptr);
  EXPECT_EQ(def.has(kConstexpr | kControlFlow), def.infer == nullptr);
  EXPECT_EQ(def.infer != nullptr, def.run != nullptr || def.view != nullptr);
  EXPECT_TRUE(def.lower == nullptr || def.has(kElementwise));
  EXPECT_TRUE(def.view == nullptr || def.has(kMoves | kCast));
  EXPECT_TRUE(def.properties.regions != needs_viewed_box || def.view != nullptr);
  EXPECT_TRUE(!def.has(kMatmul) || def.choose_method != nullptr) << "the plan records the method of each matmul";
  EXPECT_TRUE(!def.has(kMatmul | kAttention | kReduction | kNormalizes) || def.properties.flops != no_flops);
  EXPECT_EQ(def.has(kReadsState | kWritesState), def.params.front().has(kState));
}

TEST_P(EveryOp, HasParametersThatAgreeWithItsProperties) {
  // The prologue ends at a step whose shape rule may read a deferred value, so such an op could never skip anything.
  const bool has_region_rule = def.properties.regions != needs_everything;
  EXPECT_FALSE(has_region_rule && def.params.front().is_setting()) << "flag the first parameter kData or kStrided";
  std::set<std::string_view> names;
  for (const Param& param : def.params) {
    SCOPED_TRACE(param.name.text);
    EXPECT_TRUE(names.insert(param.name.text).second);
    EXPECT_TRUE(!param.default_value || param.has(kTensor));
    EXPECT_TRUE(!param.has(kMayMask) || has_region_rule);
    EXPECT_TRUE(!param.has(kBoundsNorm) || def.properties.norm != nullptr);
    EXPECT_EQ(param.has(kEpsilon), param.name == "epsilon");
  }
}

TEST_P(EveryOp, IsFoundByItsName) { EXPECT_EQ(find_op(def.name), &def); }

INSTANTIATE_TEST_SUITE_P(Registry, EveryOp, testing::ValuesIn(all_ops()),
                         [](const auto& info) { return std::string(info.param->name); });

}  // namespace
}  // namespace milrun::ops
