#include "kernels/scalar_reduce.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace milrun::kernels {
namespace {

template <class T>
struct Line {
  const T* data;
  int64_t length;
  int64_t step;

  T operator[](int64_t i) const { return data[i * step]; }

  template <class Total, class Term>
  Total sum(const Term& term) const {
    Total total = 0;
    for (int64_t i = 0; i < length; ++i) total += term(static_cast<Total>((*this)[i]));
    return total;
  }

  int64_t find_extreme(bool is_max) const {
    int64_t best = 0;
    for (int64_t i = 1; i < length && !std::isnan((*this)[best]); ++i) {
      if (!(is_max ? (*this)[i] <= (*this)[best] : (*this)[i] >= (*this)[best])) best = i;
    }
    return best;
  }

  double extreme(bool is_max) const {
    constexpr double kInf = std::numeric_limits<double>::infinity();
    return length > 0 ? (*this)[find_extreme(is_max)] : is_max ? -kInf : kInf;
  }
};

template <class T>
Word to_word(double value) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<Word>(static_cast<float>(value));
  return std::isnan(value) ? 0 : static_cast<int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
}

template <class T>
Word reduce_line(Reduction reduction, const Line<T>& line) {
  // Unsigned words wrap where signed ones may not.
  using Total = std::conditional_t<std::is_same_v<T, float>, float, Word>;
  const auto same = [](auto x) { return x; };
  const auto square = [](auto x) { return x * x; };
  switch (reduction) {
    case Reduction::kSum:
      return std::bit_cast<Word>(line.template sum<Total>(same));
    case Reduction::kMean:
      return to_word<T>(line.template sum<double>(same) / static_cast<double>(line.length));
    case Reduction::kLogSum:
      return to_word<T>(std::log(line.template sum<double>(same)));
    case Reduction::kSumOfSquares:
      return std::bit_cast<Word>(line.template sum<Total>(square));
    case Reduction::kL2Norm:
      return to_word<T>(std::sqrt(line.template sum<double>(square)));
    case Reduction::kL1Norm:
      return std::bit_cast<Word>(line.template sum<Total>([](Total x) { return static_cast<T>(x) < 0 ? -x : x; }));
    case Reduction::kProduct: {
      Total product = 1;
      for (int64_t i = 0; i < line.length; ++i) product *= static_cast<Total>(line[i]);
      return std::bit_cast<Word>(product);
    }
    case Reduction::kMax:
    case Reduction::kMin:
      return to_word<T>(line.extreme(reduction == Reduction::kMax));
    case Reduction::kLogSumExp: {
      const double top = line.extreme(true);
      return to_word<T>(top + std::log(line.template sum<double>([&](double x) { return std::exp(x - top); })));
    }
    default:
      return line.find_extreme(reduction == Reduction::kArgMax);
  }
}

template <class T>
void reduce_lines(Reduction reduction, const LineBatch& batch) {
  const auto* data = reinterpret_cast<const T*>(batch.in);
  for (int64_t i = 0; i < batch.count; ++i) {
    batch.out[i] = reduce_line(reduction, Line<T>{data + i * batch.line_step, batch.length, batch.step});
  }
}

}  // namespace

void reduce_scalars(Reduction reduction, bool is_float, const LineBatch& batch) {
  (is_float ? reduce_lines<float> : reduce_lines<int32_t>)(reduction, batch);
}

}  // namespace milrun::kernels
