#include "runtime/padding/mask_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention.h"

namespace milrun::runtime {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

KeptKeys open_in_row(const int32_t* row, int64_t length) {
  KeptKeys open{0, length, kInf};
  while (open.begin < open.end && row[open.begin] == 0) ++open.begin;
  while (open.begin < open.end && row[open.end - 1] == 0) --open.end;
  return open.begin < open.end ? open : KeptKeys{0, length, kInf};
}

KeptKeys open_in_row(const float* row, int64_t length) {
  // Scores of trained models reach some hundreds, so a smaller gap could seldom be proved enough.
  constexpr float kLeastGap = 1000;
  // Next to a large mask value, a score is rounded.
  constexpr double kRounding = 1e-6;
  const kernels::UnmaskedSpan span = kernels::find_unmasked(row, length, kLeastGap);
  if (span.end - span.begin == length || span.begin >= span.end) return {0, length, kInf};
  const double top = *std::max_element(row + span.begin, row + span.end);
  if (!std::isfinite(top)) return {0, length, kInf};
  return {span.begin, span.end, top - span.max_outside - kRounding * std::abs(top)};
}

KeptKeys open_in_rows(const TensorRef& mask) {
  const int64_t length = mask.shape.back();
  const Shape rows = mask.shape.slice(0, mask.rank() - 1);
  KeptKeys all{length, 0, kInf};
  // From both ends in turn, as a mask that leaves all open mostly shows that in its first and last rows.
  for (int64_t i = 0, count = rows.count(); i < count && all.end - all.begin < length; ++i) {
    const Shape index = unflatten(i % 2 == 0 ? i / 2 : count - 1 - i / 2, rows);
    const int64_t first = offset_of(index, mask.strides);
    const KeptKeys open =
        mask.is_float() ? open_in_row(mask.floats() + first, length) : open_in_row(mask.ints() + first, length);
    all = {std::min(all.begin, open.begin), std::max(all.end, open.end), std::min(all.gap, open.gap)};
  }
  return all;
}

}  // namespace

void MaskReader::forget() {
  parts_.clear();
  keys_.clear();
}

template <class Answer, class Find>
Answer MaskReader::recall(std::vector<Known<Answer>>& known, const Known<Answer>& question, const Find& find) {
  // A program may have as many masks as ops, and a search of them all would then take quadratic time.
  constexpr size_t kMostKnown = 256;
  if (known.size() == kMostKnown) known.clear();
  for (const Known<Answer>& entry : known) {
    if (entry.mask == question.mask && entry.value == question.value && entry.within == question.within)
      return entry.answer;
  }
  return known.emplace_back(question).answer = find();
}

Part MaskReader::part_without(const ops::Operand& mask, const Part& within, int value) {
  return recall(parts_, {&mask, within, value}, [&] { return runtime::part_without(mask, within, value); });
}

KeptKeys MaskReader::open_keys(const ops::Operand& mask, const Part& rows) {
  return recall(keys_, {&mask, rows, 0}, [&] { return open_in_rows(view_of(mask, rows)); });
}

}  // namespace milrun::runtime
