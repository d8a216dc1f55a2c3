#include "tasks/vision/segments.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/error.h"
#include "tasks/vision/mask.h"

namespace milrun::tasks {
namespace {

/// Gathers the pixels of each class, with their probabilities.
class Segments {
 public:
  explicit Segments(Size photo) : photo_(photo) {}

  void add(std::int64_t index, std::int64_t column, std::int64_t top, std::int64_t bottom, float probability) {
    if (top == bottom) return;
    Segment& segment = segments_.try_emplace(index, photo_).first->second;
    segment.mask.add(column, top, bottom);
    segment.probabilities += static_cast<double>(probability) * (bottom - top);
  }

  std::vector<Detection> finish() && {
    std::vector<Detection> found;
    for (auto& [index, segment] : segments_) {
      Mask mask = std::move(segment.mask).finish();
      const auto score = static_cast<float>(segment.probabilities / mask_area(mask));
      found.push_back({.class_index = index, .score = score, .mask = std::move(mask)});
    }
    return found;
  }

 private:
  struct Segment {
    explicit Segment(Size photo) : mask(photo) {}
    MaskBuilder mask;
    double probabilities = 0;
  };

  Size photo_;
  std::map<std::int64_t, Segment> segments_;
};

/// Calls `visit(column, across, weight, down, rows)` for each column of the photo, and each stretch of its rows.
template <class Visit>
void for_each_stretch(const Placement& placement, Size map, const Visit& visit) {
  const MapAxis columns = MapAxis::columns(placement, map, 0, INFINITY);
  const MapAxis rows = MapAxis::rows(placement, map, 0, INFINITY);
  for (const MapStretch& across : columns.stretches) {
    for (std::int64_t x = across.begin; x < across.end; ++x) {
      for (const MapStretch& down : rows.stretches) visit(x, across, columns.weight(x), down, rows);
    }
  }
}

/// The best class at each element, and its probability.
struct Winners {
  std::vector<std::int64_t> classes;
  std::vector<float> probabilities;
};

Winners winners_of(const ClassScores& scores) {
  const std::int64_t count = scores.map.width * scores.map.height;
  Winners winners{std::vector<std::int64_t>(count), std::vector<float>(count, -INFINITY)};
  std::vector<float>& best = winners.probabilities;
  for (std::int64_t index = 0; index < scores.classes; ++index) {
    for (std::int64_t i = 0; i < count; ++i) {
      if (scores.at(i, index) <= best[i]) continue;
      best[i] = scores.at(i, index);
      winners.classes[i] = index;
    }
  }
  if (std::ranges::all_of(scores.values, [](float value) { return value >= 0 && value <= 1; })) return winners;
  std::vector<float> sums(count);
  for (std::int64_t index = 0; index < scores.classes; ++index) {
    for (std::int64_t i = 0; i < count; ++i) sums[i] += std::exp(scores.at(i, index) - best[i]);
  }
  std::ranges::transform(sums, best.begin(), [](float sum) { return 1 / sum; });
  return winners;
}

}  // namespace

std::vector<Detection> segments_of_ids(std::span<const float> ids, Size map, const Placement& placement) {
  constexpr float kMostIds = 1 << 24;
  for (const float id : ids) {
    if (id != std::floor(id) || id > kMostIds) fail("it holds {}, which is not the number of a class", id);
  }
  Segments segments(placement.photo);
  for_each_stretch(placement, map, [&](auto x, const auto& across, float weight, const auto& down, const auto& rows) {
    const auto add = [&](std::int64_t row, std::int64_t top, std::int64_t bottom) {
      const float id = ids[row * map.width + (weight < 0.5F ? across.before : across.after)];
      if (id >= 0) segments.add(static_cast<std::int64_t>(id), x, top, bottom, 1);
    };
    std::int64_t middle = down.begin;
    while (middle < down.end && rows.weight(middle) < 0.5F) ++middle;
    add(down.before, down.begin, middle);
    add(down.after, middle, down.end);
  });
  return std::move(segments).finish();
}

std::vector<Detection> segments_of_scores(const ClassScores& scores, const Placement& placement) {
  const Winners winners = winners_of(scores);
  const std::int64_t width = scores.map.width;
  Segments segments(placement.photo);
  std::vector<float> above(scores.classes);
  std::vector<float> change(scores.classes);
  for_each_stretch(
      placement, scores.map, [&](auto x, const auto& across, float weight, const auto& down, const auto& rows) {
        const std::array corners{down.before * width + across.before, down.before * width + across.after,
                                 down.after * width + across.before, down.after * width + across.after};
        float probability = 0;
        for (const std::int64_t corner : corners) probability += winners.probabilities[corner] / corners.size();
        // A class that wins at all four corners wins in any blend of them.
        const std::int64_t first = winners.classes[corners[0]];
        if (std::ranges::all_of(corners, [&](std::int64_t corner) { return winners.classes[corner] == first; }))
          return segments.add(first, x, down.begin, down.end, probability);

        for (std::int64_t i = 0; i < scores.classes; ++i) {
          above[i] = scores.at(corners[0], i) * (1 - weight) + scores.at(corners[1], i) * weight;
          change[i] = scores.at(corners[2], i) * (1 - weight) + scores.at(corners[3], i) * weight - above[i];
        }
        const auto winner_in = [&](std::int64_t y) {
          const auto score = [&, weight = rows.weight(y)](std::int64_t i) { return above[i] + change[i] * weight; };
          std::int64_t best = 0;
          for (std::int64_t i = 1; i < scores.classes; ++i) best = score(i) > score(best) ? i : best;
          return best;
        };
        // The scores are straight lines here, so a class wins in one piece, whose end a bisection finds.
        for (std::int64_t top = down.begin; top < down.end;) {
          const std::int64_t winner = winner_in(top);
          std::int64_t bottom = top + 1;
          for (std::int64_t limit = down.end; bottom < limit;) {
            const std::int64_t middle = (bottom + limit) / 2;
            winner_in(middle) == winner ? bottom = middle + 1 : limit = middle;
          }
          segments.add(winner, x, top, bottom, probability);
          top = bottom;
        }
      });
  return std::move(segments).finish();
}

std::vector<Detection> segments_of_matte(std::vector<float> matte, float opaque, Size map, const Placement& placement) {
  double probabilities = 0;
  std::int64_t count = 0;
  for (float& value : matte) {
    const float probability = opaque > 0 ? std::min(value / opaque, 1.0F) : 1 / (1 + std::exp(-value));
    value -= opaque / 2;
    if (value <= 0) continue;
    probabilities += probability;
    ++count;
  }
  Mask mask = mask_from_logits(matte, map, placement, {0, 0, INFINITY, INFINITY});
  if (mask_area(mask) == 0) return {};
  return {{.score = static_cast<float>(probabilities / count), .mask = std::move(mask)}};
}

}  // namespace milrun::tasks
