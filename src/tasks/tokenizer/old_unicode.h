// `tokenizers` normalizes by Unicode 9, and finds accents, punctuation and format characters by Unicode 8. Models
// learned their ids that way, so later characters must not get the properties that they have today.
#pragma once

#include <utf8proc.h>

namespace milrun::tasks {

/// Whether normalization must leave a character alone, as it would an unassigned one.
bool is_too_new_to_normalize(char32_t character);

/// Good for telling marks, accents, punctuation and control characters, and for nothing else.
utf8proc_category_t old_category(char32_t character);

}  // namespace milrun::tasks
