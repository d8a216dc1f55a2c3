// The photo or the text of a request, however it is sent, and the options that come with it.
#pragma once

#include <cstdint>
#include <string>

#include "server/base/form.h"

namespace milrun::server::items {

enum class Medium : std::uint8_t { kPhoto, kText };

/// The contents of the photo's file, or the text. This also sets the `options` that the request gives, and refuses any
/// other field.
std::string read_item(const Request& request, Medium medium, const tasks::OptionList& options);

}  // namespace milrun::server::items
