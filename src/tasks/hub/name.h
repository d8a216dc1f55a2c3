// The two ways to name something on the Hub: "hf:OWNER/REPO[/PATH][@REVISION]", and huggingface_hub's
// "hf://[models/]OWNER/REPO[@REVISION][/PATH]". The oldest repositories, such as "gpt2", also go by REPO alone.
#pragma once

#include <string>
#include <string_view>

namespace milrun::tasks {

inline constexpr std::string_view kHubPrefix = "hf:";
inline constexpr const char* kDefaultRevision = "main";

struct HubName {
  std::string repository;
  std::string path;
  std::string revision = kDefaultRevision;

  /// `text` starts with kHubPrefix. Each part of the result is safe in a local path. Errors do not repeat the text.
  static HubName parse(std::string_view text);
  /// What `parse` reads back as this.
  std::string text() const;
};

}  // namespace milrun::tasks
