#include "kernels/moments.h"

#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using MomentTag = hn::ScalableTag<float>;
using Moment = hn::Vec<MomentTag>;
constexpr int64_t kMomentLanes = hn::MaxLanes(MomentTag());

/// Sums add(total, x) down some rows, in four chains.
template <class Add>
HWY_INLINE Moment sum_down(const FirstLanes& lanes, const float* x, int64_t rows, int64_t stride, const Add& add) {
  const MomentTag d;
  Moment parts[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (; rows >= 4; rows -= 4) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i, x += stride) parts[i] = add(parts[i], lanes.load(x));
  }
  for (; rows > 0; --rows, x += stride) parts[0] = add(parts[0], lanes.load(x));
  return hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3]));
}

}  // namespace

/// Writes each channel's sum and, unless `squares` is null, the sum of its squared distances from its mean. Blocks of
/// rows that fit in L1 are measured in two passes, and joined by Chan's formula.
void measure_channels(const float* x, int64_t rows, int64_t channels, float* sums, float* squares) {
  const MomentTag d;
  const int64_t block = std::clamp<int64_t>(8192 / channels, 8, 256);
  for (int64_t done = 0; done < rows; done += block, x += block * channels) {
    const int64_t count = std::min(block, rows - done);
    const auto share = hn::Set(d, 1 / static_cast<float>(count));
    const auto earlier_share = hn::Set(d, done > 0 ? 1 / static_cast<float>(done) : 0);
    const auto weight = hn::Set(d, static_cast<float>(done * count) / static_cast<float>(done + count));
    for (int64_t c = 0; c < channels; c += kMomentLanes) {
      const FirstLanes lanes(channels - c);
      const Moment sum = sum_down(lanes, x + c, count, channels,
                                  [](Moment total, Moment value) HWY_ATTR { return hn::Add(total, value); });
      const Moment earlier = done > 0 ? lanes.load(sums + c) : hn::Zero(d);
      lanes.store(hn::Add(earlier, sum), sums + c);
      if (squares == nullptr) continue;
      const Moment mean = hn::Mul(sum, share);
      Moment spread = sum_down(lanes, x + c, count, channels, [&](Moment total, Moment value) HWY_ATTR {
        return hn::MulAdd(hn::Sub(value, mean), hn::Sub(value, mean), total);
      });
      if (done > 0) {
        const Moment gap = hn::NegMulAdd(earlier, earlier_share, mean);
        spread = hn::Add(hn::MulAdd(hn::Mul(gap, gap), weight, spread), lanes.load(squares + c));
      }
      lanes.store(spread, squares + c);
    }
  }
}

/// `table` has each channel's mean, then its scale, then its shift.
void standardize_channels(const float* x, int64_t rows, int64_t channels, const float* table, float* out) {
  for (; rows > 0; --rows, x += channels, out += channels) {
    for (int64_t c = 0; c < channels; c += kMomentLanes) {
      const FirstLanes lanes(channels - c);
      const Moment centred = hn::Sub(lanes.load(x + c), lanes.load(table + c));
      lanes.store(hn::MulAdd(centred, lanes.load(table + channels + c), lanes.load(table + 2 * channels + c)), out + c);
    }
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(measure_channels);
HWY_EXPORT(standardize_channels);

/// The moments of each channel in some parts of one image. The parts do not depend on the number of threads.
class PartMoments {
 public:
  PartMoments(const Context& context, const ChannelGroups& form, const float* x, bool needs_squares)
      : form_(form),
        parts_(form.positions * form.channels() < 8 * kStreamGrain ? 2
               : form.positions < 4096                             ? 4
                                                                   : 16) {
    thread_local Buffer scratch;
    sums_ = scratch.reserve_for<float>(2 * parts_ * stride());
    parallel_for(form.positions * form.channels() < kStreamGrain ? 1 : context.threads, parts_, [&](int64_t part) {
      float* sums = sums_ + 2 * part * stride();
      HWY_DYNAMIC_DISPATCH(measure_channels)(x + first_of(part) * form.channels(), count_of(part), form.channels(),
                                             sums, needs_squares ? sums + stride() : nullptr);
    });
  }

  double mean(int64_t group) const {
    double total = 0;
    for_each_sum(group, [&](const float* sum, int64_t /*part*/) { total += *sum; });
    return total / static_cast<double>(form_.positions * form_.group_size);
  }

  double squares(int64_t group, double mean) const {
    double total = 0;
    for_each_sum(group, [&](const float* sum, int64_t part) {
      const auto count = static_cast<double>(count_of(part));
      total += sum[stride()] + (*sum - mean * count) * (*sum - mean * count) / count;
    });
    return total;
  }

 private:
  int64_t stride() const { return round_up(form_.channels(), 16); }
  int64_t first_of(int64_t part) const { return form_.positions * part / parts_; }
  int64_t count_of(int64_t part) const { return first_of(part + 1) - first_of(part); }

  template <class Visit>
  void for_each_sum(int64_t group, const Visit& visit) const {
    for (int64_t part = 0; part < parts_; ++part) {
      for (int64_t c = group * form_.group_size; c < (group + 1) * form_.group_size; ++c)
        visit(sums_ + 2 * part * stride() + c, part);
    }
  }

  const ChannelGroups& form_;
  int64_t parts_;
  float* sums_;
};

}  // namespace

std::optional<ChannelGroups> as_channel_groups(const TensorRef& x, Axes axes) {
  ChannelGroups form;
  int64_t* sizes[] = {&form.images, &form.positions, &form.groups, &form.group_size};
  int place = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    place += (place % 2 == 1) == axes[axis] ? 0 : 1;
    if (place == std::ssize(sizes)) return std::nullopt;
    *sizes[place] *= x.shape[axis];
  }
  constexpr int64_t kLeastPositions = 32;
  const bool is_worth_it = form.positions >= kLeastPositions && form.groups > 1 && form.channels() >= 16 &&
                           (form.images == 1 || form.positions * form.channels() >= 2 * kStreamGrain);
  return is_worth_it && x.is_dense() && x.is_float() ? std::optional(form) : std::nullopt;
}

void mean_of_groups(const Context& context, const ChannelGroups& form, const float* x, float* out) {
  for (int64_t image = 0; image < form.images; ++image, x += form.positions * form.channels()) {
    const PartMoments moments(context, form, x, false);
    for (int64_t group = 0; group < form.groups; ++group) *out++ = static_cast<float>(moments.mean(group));
  }
}

void normalize_groups(const Context& context, const ChannelGroups& form, const float* x, const Norm& norm, float* out) {
  const int64_t channels = form.channels();
  thread_local Buffer scratch;
  auto* table = scratch.reserve_for<float>(3 * channels);
  for (int64_t image = 0; image < form.images;
       ++image, x += form.positions * channels, out += form.positions * channels) {
    const PartMoments moments(context, form, x, true);
    for (int64_t group = 0; group < form.groups; ++group) {
      const double mean = moments.mean(group);
      const int64_t slice = norm.channels != 0 ? (image * form.groups + group) % norm.channels : 0;
      const double scale = 1 / std::sqrt(moments.squares(group, mean) / norm.divisor + norm.epsilon);
      float* entries = table + group * form.group_size;
      std::fill_n(entries, form.group_size, static_cast<float>(mean));
      std::fill_n(entries + channels, form.group_size,
                  static_cast<float>(scale * (norm.gamma != nullptr ? norm.gamma[slice] : 1)));
      std::fill_n(entries + 2 * channels, form.group_size, norm.beta != nullptr ? norm.beta[slice] : 0);
    }
    parallel_ranges(context.threads, form.positions, ceil_div(kStreamGrain, channels), [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(standardize_channels)(x + begin * channels, end - begin, channels, table,
                                                 out + begin * channels);
    });
  }
}

}  // namespace milrun::kernels
#endif
