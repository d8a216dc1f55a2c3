// Reductions, softmax and the norms, which work on slices along some axes.
#include <algorithm>
#include <bit>

#include "backends/lowering/rules.h"
#include "ops/axes.h"

namespace milrun::backends {
namespace {

using kernels::Axes;
using kernels::Reduction;

/// Sets the walk over the axes in `axes`, and returns them as it joined them.
std::vector<SharedAxis> set_walk(Walk& walk, const TensorRef& x, Axes axes) {
  const Shape result_strides = dense_strides(x.shape);
  std::vector<SharedAxis> chosen;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (axes[axis]) chosen.push_back({x.shape[axis], {x.strides[axis], result_strides[axis]}});
  }
  chosen = join_axes(chosen);
  walk.count = 1;
  for (size_t i = 0; i < chosen.size(); ++i) {
    walk.count *= chosen[i].size;
    walk.sizes[i] = divisor_of(chosen[i].size);
    walk.x_strides[i] = static_cast<int>(chosen[i].strides[0]);
    walk.result_strides[i] = static_cast<int>(chosen[i].strides[1]);
  }
  return chosen;
}

/// The threads of a slice: enough to fill the device, and to read neighbours together, while each has a few elements.
int64_t choose_team(int64_t slices, int64_t elements, bool is_adjacent) {
  const auto power_of_two = [](int64_t n) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
  };
  const int64_t wanted = std::max({kBusyGroups * kGroupThreads / power_of_two(slices), int64_t{is_adjacent ? 32 : 1}});
  // Eight neighbouring slices make one sector of a cache line.
  const int64_t most = is_adjacent ? kGroupThreads : kGroupThreads / std::min<int64_t>(power_of_two(slices), 8);
  const int64_t team = std::min({wanted, most, power_of_two(ceil_div(elements, 4))});
  return std::clamp<int64_t>(power_of_two(ceil_div(4 * elements, kMostTurns)), team, kGroupThreads);
}

void launch_slices(StepBuilder& builder, Launcher<SliceParams>& launch, const ops::Call& call, Axes axes,
                   const ops::Operand& result) {
  SliceParams& params = launch.params;
  const TensorRef x = builder.operand(call.tensor("x"));
  launch.read(params.x, x);
  launch.write(params.result, builder.result(result));
  const std::vector<SharedAxis> kept = set_walk(params.slices, x, ~axes);
  const std::vector<SharedAxis> reduced = set_walk(params.elements, x, axes);
  const bool is_adjacent = kept.empty() || kept[0].strides[0] != 1;
  const int64_t team = choose_team(params.slices.count, params.elements.count, is_adjacent);
  launch.set(Setting::kRank, kept.size());
  launch.set(Setting::kSliceRank, reduced.size());
  launch.set(Setting::kTeam, team);
  launch.set(Setting::kTeamIsAdjacent, is_adjacent);
  launch.finish({.groups = ceil_div(params.slices.count, kGroupThreads / team),
                 .turns = 3 * (ceil_div(params.elements.count, team) + team)});
}

Axes one_axis(const ops::Call& call) { return 1U << call.axis("axis", std::max(call.shape("x").rank(), 1)); }

template <Reduction kKind>
void lower_reduction(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  using enum Reduction;
  constexpr bool kFindsPosition = kKind == kArgMax || kKind == kArgMin;
  constexpr bool kKeepsIntegers =
      kFindsPosition || kKind == kSum || kKind == kProduct || kKind == kMax || kKind == kMin;
  const ops::Operand& x = call.tensor("x");
  if (!x.is_float() && !kKeepsIntegers) throw Declined{"it reduces integers in double precision"};
  Launcher<SliceParams> launch(builder, KernelName::kReduce);
  launch.set(Setting::kMode, kKind);
  launch.set(Setting::kIsInteger, !x.is_float());
  launch_slices(builder, launch, call, kFindsPosition ? one_axis(call) : ops::axes_of(call, x.rank()), results[0]);
}

void lower_softmax(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  Launcher<SliceParams> launch(builder, KernelName::kSoftmax);
  launch_slices(builder, launch, call, one_axis(call), results[0]);
}

enum class NormKind : std::uint8_t { kLayer, kRms, kInstance, kL2 };

template <NormKind kKind>
void lower_norm(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  using enum NormKind;
  const Shape& shape = call.shape("x");
  const Axes axes = kKind == kInstance ? ops::axes_from(2, shape.rank())
                    : kKind == kL2     ? ops::axes_from(shape.rank() - 3, shape.rank())
                                       : ops::axes_of(call, shape.rank());
  Launcher<SliceParams> launch(builder, KernelName::kNormalize);
  SliceParams& params = launch.params;
  params.divisor = kKind == kL2 ? 1 : static_cast<float>(kernels::slice_size(shape, axes));
  params.epsilon = static_cast<float>(call.number("epsilon"));
  params.channels = divisor_of(kKind == kInstance ? shape[1] : 1);
  if (call.has("gamma")) launch.read(params.gamma, builder.operand(call.tensor("gamma")));
  if (call.has("beta")) launch.read(params.beta, builder.operand(call.tensor("beta")));
  launch.set(Setting::kHasGamma, call.has("gamma"));
  launch.set(Setting::kHasBias, call.has("beta"));
  launch.set(Setting::kIsCentered, kKind == kLayer || kKind == kInstance);
  launch.set(Setting::kMode, kKind == kInstance);
  launch_slices(builder, launch, call, axes, results[0]);
}

}  // namespace

std::span<const Rule> slice_rules() {
  using enum Reduction;
  static constexpr Rule kRules[] = {{"instance_norm", lower_norm<NormKind::kInstance>},
                                    {"l2_norm", lower_norm<NormKind::kL2>},
                                    {"layer_norm", lower_norm<NormKind::kLayer>},
                                    {"reduce_argmax", lower_reduction<kArgMax>},
                                    {"reduce_argmin", lower_reduction<kArgMin>},
                                    {"reduce_l1_norm", lower_reduction<kL1Norm>},
                                    {"reduce_l2_norm", lower_reduction<kL2Norm>},
                                    {"reduce_log_sum", lower_reduction<kLogSum>},
                                    {"reduce_log_sum_exp", lower_reduction<kLogSumExp>},
                                    {"reduce_max", lower_reduction<kMax>},
                                    {"reduce_mean", lower_reduction<kMean>},
                                    {"reduce_min", lower_reduction<kMin>},
                                    {"reduce_prod", lower_reduction<kProduct>},
                                    {"reduce_sum", lower_reduction<kSum>},
                                    {"reduce_sum_square", lower_reduction<kSumOfSquares>},
                                    {"rms_norm", lower_norm<NormKind::kRms>},
                                    {"softmax", lower_softmax}};
  return kRules;
}

}  // namespace milrun::backends
