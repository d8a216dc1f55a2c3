// The phrases and the layout of text that the reports of `check` and `compare` share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

inline constexpr std::string_view kCaveat =
    "milrun rounds each result to its declared type. It does not model the Neural Engine's own arithmetic.";

/// "25714", "0.0312" or "6.61e+08"
std::string number(double value);
/// "1 fault" or "2 faults"
std::string counted(int64_t count, std::string_view noun);
/// "61.2 dB", "exact", "has NaN" or "has inf"
std::string accuracy(const Difference& values);
/// "2.5x": how many times over `peak` fits into fp16.
std::string headroom(double peak);
/// "softmax 'probabilities'"
std::string title(const Site& site);
/// "line 12", or "op 7" in a program that is not text.
std::string position(const Site& site);
/// "line 12, before layers_3_norm"
std::string place(const Site& site);

/// Adds `text` as lines that fit a terminal, each after `indent` spaces.
void add_paragraph(std::vector<std::string>& lines, std::string_view text, int indent);
/// Adds an empty line, a heading and an indented table. It adds nothing if `rows` has only the column titles.
void add_table(std::vector<std::string>& lines, std::string heading, const std::vector<std::vector<std::string>>& rows);

}  // namespace milrun::diagnose
