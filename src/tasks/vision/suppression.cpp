#include "tasks/vision/suppression.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tasks/common/model_io.h"

namespace milrun::tasks {
namespace {

// The work grows with the square of this. Ultralytics has the same limit.
constexpr std::size_t kMostProposals = 30'000;

float shared_length(float centre, float length, float other_centre, float other_length) {
  return std::max(0.0F, std::min(centre + length / 2, other_centre + other_length / 2) -
                            std::max(centre - length / 2, other_centre - other_length / 2));
}

bool boxes_overlap(const Proposal& a, const Proposal& b, double iou) {
  const float shared = shared_length(a.centre.x, a.width, b.centre.x, b.width) *
                       shared_length(a.centre.y, a.height, b.centre.y, b.height);
  return shared > 0 && std::min(shared / (a.width * a.height + b.width * b.height - shared), 1.0F) > iou;
}

/// A Gaussian with the mean and the covariance of the points of a rotated box.
struct BoxGaussian {
  explicit BoxGaussian(const Proposal& box) : x(box.centre.x), y(box.centre.y) {
    const double along = static_cast<double>(box.width) * box.width / 12;
    const double across = static_cast<double>(box.height) * box.height / 12;
    const double cos = std::cos(box.angle.value_or(0));
    const double sin = std::sin(box.angle.value_or(0));
    xx = along * cos * cos + across * sin * sin;
    yy = along + across - xx;
    xy = (along - across) * cos * sin;
    root_determinant = std::sqrt(along * across);
  }

  /// Whether the Bhattacharyya distance between the two is less than `limit`.
  bool is_within(double limit, const BoxGaussian& other) const {
    const double mean_xx = (xx + other.xx) / 2;
    const double mean_yy = (yy + other.yy) / 2;
    const double mean_xy = (xy + other.xy) / 2;
    const double determinant = mean_xx * mean_yy - mean_xy * mean_xy;
    const double dx = x - other.x;
    const double dy = y - other.y;
    const double of_means = (mean_yy * dx * dx - 2 * mean_xy * dx * dy + mean_xx * dy * dy) / (8 * determinant);
    // The second term is never negative, so most pairs need no logarithm.
    return of_means < limit &&
           of_means + std::max(0.0, std::log(determinant / (root_determinant * other.root_determinant)) / 2) < limit;
  }

  double x;
  double y;
  double xx;
  double yy;
  double xy;
  double root_determinant;
};

}  // namespace

std::vector<Proposal> suppress(std::vector<Proposal> proposals, const Suppression& rules,
                               const std::function<bool()>& cancelled) {
  std::ranges::sort(proposals, {},
                    [](const Proposal& box) { return std::tuple(-box.score, box.row, box.class_index); });
  proposals.resize(std::min(proposals.size(), kMostProposals));
  if (!rules.iou || proposals.empty()) {
    proposals.resize(std::min<std::size_t>(proposals.size(), rules.max_kept));
    return proposals;
  }

  // Rotated boxes are suppressed as Ultralytics does it. Their overlap is ProbIoU (Llerena et al., 2021), which is
  // 1 - sqrt(1 - exp(-distance)), and as in Fast NMS a suppressed box still suppresses others.
  const double iou = *rules.iou;
  const bool are_rotated = proposals[0].angle.has_value();
  const double distance = -std::log(iou * (2 - iou));
  std::vector<BoxGaussian> gaussians;
  if (are_rotated) gaussians = std::vector<BoxGaussian>(proposals.begin(), proposals.end());

  std::vector<Proposal> kept;
  std::vector<std::size_t> suppressors;
  for (std::size_t i = 0; i < proposals.size() && std::ssize(kept) < rules.max_kept; ++i) {
    if (i % 256 == 0) throw_if_cancelled(cancelled);
    const bool is_suppressed = std::ranges::any_of(suppressors, [&](std::size_t better) {
      if (!rules.class_agnostic && proposals[better].class_index != proposals[i].class_index) return false;
      return are_rotated ? gaussians[better].is_within(distance, gaussians[i])
                         : boxes_overlap(proposals[better], proposals[i], iou);
    });
    if (!is_suppressed) kept.push_back(proposals[i]);
    if (!is_suppressed || are_rotated) suppressors.push_back(i);
  }
  return kept;
}

}  // namespace milrun::tasks
