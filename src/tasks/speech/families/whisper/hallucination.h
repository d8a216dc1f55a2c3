// Detects hallucinations by a likelihood ratio. Whisper writes a text for any audio, and for music or a knock that is a
// text which it would also write for silence. So the text is scored against both.
#pragma once

#include "core/function_ref.h"
#include "milrun/model.h"
#include "tasks/speech/families/whisper/decoder.h"
#include "tasks/speech/families/whisper/decoding.h"
#include "tasks/speech/families/whisper/vocabulary.h"

namespace milrun::tasks::whisper {

/// Whether the text is hardly likelier for the audio than for silence. `decoder` must still hold the hypothesis's
/// window, and may be left with another. `encoded_silence` is called only for a text that the model was unsure of.
bool is_hallucination(const Hypothesis& hypothesis, TextDecoder& decoder, const Vocabulary& vocabulary,
                      FunctionRef<Tensor()> encoded_silence);

}  // namespace milrun::tasks::whisper
