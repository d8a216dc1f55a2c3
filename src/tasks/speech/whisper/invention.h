// Whisper has a text for any sound. For music or a knock, it is what Whisper would also write for silence.
#pragma once

#include "core/function_ref.h"
#include "milrun/model.h"
#include "tasks/speech/whisper/decoder.h"
#include "tasks/speech/whisper/vocabulary.h"
#include "tasks/speech/whisper/window.h"

namespace milrun::tasks::whisper {

/// Whether the text is hardly likelier for the audio than for silence. `decoder` must still hold the hypothesis's
/// window, and may be left with another. `encoded_silence` is called only for a text that the model was unsure of.
bool is_invented(const Hypothesis& hypothesis, TextDecoder& decoder, const Vocabulary& vocabulary,
                 FunctionRef<Tensor()> encoded_silence);

}  // namespace milrun::tasks::whisper
