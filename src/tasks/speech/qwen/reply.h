// What Qwen3-ASR writes: "language English<asr_text>The transcript."
#pragma once

#include <string>
#include <string_view>

namespace milrun::tasks::qwen {

/// The code of the language in what comes before <asr_text>. Empty for "language None", which means no speech.
std::string language_of(std::string_view header);

/// Has one of each character that comes over 20 times in a row, and one of each pattern of up to 20 characters that
/// comes 20 times or more. The model writes those when it is stuck.
std::string collapse_repeats(std::string_view text);

}  // namespace milrun::tasks::qwen
