// The folder that Apple's compiler writes: X.mlmodelc.
#pragma once

#include <cstdint>
#include <string>

#include "formats/bundle.h"
#include "formats/pipeline.h"

namespace milrun::formats {

inline constexpr const char* kProgramFile = "model.mil";
inline constexpr const char* kArchiveFile = "coremldata.bin";

inline std::string stage_folder(std::uint64_t index) { return fmt::format("model{}/", index); }

/// `folder` is "", or a path that ends in "/".
bool is_compiled_model(const Bundle& bundle, const std::string& folder);

ir::Program read_compiled_model(const Bundle& bundle, const std::string& folder, StageBudget& budget);

}  // namespace milrun::formats
