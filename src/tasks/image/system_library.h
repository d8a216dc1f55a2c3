// libtiff and libheif are loaded when a file first needs them. Debian's builds link codecs that are under the GPL
// (JBIG-KIT and x265), which the wheels and the tarball would otherwise have to carry, and every start to load.
#pragma once

#include <dlfcn.h>

#include <string_view>

#include "core/error.h"

namespace milrun::tasks {

/// It is never unloaded.
class SystemLibrary {
 public:
  SystemLibrary(const char* name, std::string_view format, std::string_view packages)
      : format_(format), packages_(packages), handle_(checked(dlopen(name, RTLD_NOW | RTLD_LOCAL))) {}

  void* find(const char* function) const { return checked(dlsym(handle_, function)); }

 private:
  void* checked(void* address) const {
    if (address == nullptr) {
      fail_environment("reading {} needs a library that cannot be loaded ({}); on Debian or Ubuntu, install {}",
                       format_, dlerror(), packages_);
    }
    return address;
  }

  std::string_view format_;
  std::string_view packages_;
  void* handle_;
};

/// Declares a member that points to the function of that name in the member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define MILRUN_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(#name))

}  // namespace milrun::tasks
