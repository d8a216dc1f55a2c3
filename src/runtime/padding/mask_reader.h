#pragma once

#include <cstdint>
#include <vector>

#include "runtime/padding/cut.h"

namespace milrun::runtime {

/// Finds what masks leave open. Every layer asks the same of the same mask, so the answers are kept for one call.
class MaskReader {
 public:
  void forget();

  /// As the function of that name.
  Part part_without(const ops::Operand& mask, const Part& within, int value);
  /// The positions that some rows of an attention mask leave open, and the gap down to the others. A row that masks
  /// every position alike leaves all of them open.
  KeptKeys open_keys(const ops::Operand& mask, const Part& rows);

 private:
  template <class Answer>
  struct Known {
    const ops::Operand* mask;
    Part within;
    int value;
    Answer answer;
  };

  template <class Answer, class Find>
  static Answer recall(std::vector<Known<Answer>>& known, const Known<Answer>& question, const Find& find);

  std::vector<Known<Part>> parts_;
  std::vector<Known<KeptKeys>> keys_;
};

}  // namespace milrun::runtime
