#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/targets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

std::int64_t target_bit() { return HWY_TARGET; }

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_bit);

std::string_view current_target() {
  const std::int64_t target = HWY_DYNAMIC_DISPATCH(target_bit)();
  return target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target);
}

std::vector<std::int64_t> available_targets() { return hwy::SupportedAndGeneratedTargets(); }

void force_target(std::int64_t target) { hwy::SetSupportedTargetsForTest(target); }

}  // namespace milrun::kernels
#endif
