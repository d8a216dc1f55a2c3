// What Qwen3-ASR writes: "language English<asr_text>The transcript."
#pragma once

#include <string>
#include <string_view>

namespace milrun::tasks::qwen {

/// The code of the language in what comes before <asr_text>. Empty for "language None", which means no speech.
std::string language_of(std::string_view header);

/// Has one of each character or pattern of up to 20 that comes more often in a row than could be spoken in `seconds`,
/// and 20 times at least. The model writes those when it is stuck.
std::string collapse_repeats(std::string_view text, double seconds);

}  // namespace milrun::tasks::qwen
