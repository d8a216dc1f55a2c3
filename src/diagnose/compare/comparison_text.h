// The tables and sentences that the text and the page of `compare` share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/compare/comparison.h"

namespace milrun::diagnose {

/// The first row has the titles of the columns.
using Table = std::vector<std::vector<std::string>>;

std::string_view name_of(Precision precision);
/// "23.4 MB"
std::string file_size(double bytes);
/// "97.5%", or "-". It is "100%" only if nothing was missed.
std::string percent(const Share& share);

/// A row for the reference and for each candidate.
Table table_of_models(const Comparison& comparison);
Table table_of_outputs(const Candidate& candidate, size_t input_sets);
Table table_of_layers(const Sparing& sparing);
/// The ops that lose most accuracy.
Table table_of_falls(const Candidate& candidate);

/// What `table_of_layers` shows.
std::string describe_layers(const Sparing& sparing);
/// What sparing them gains and costs.
std::vector<std::string> describe_sparing(const Sparing& sparing);
/// How the figures were measured, and then the comparison's notes.
std::vector<std::string> describe_method(const Comparison& comparison);
/// "1 of 3 candidates fails"
std::string verdict(const Comparison& comparison);

}  // namespace milrun::diagnose
