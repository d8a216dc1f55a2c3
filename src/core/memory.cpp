#include "core/memory.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <fstream>

#include "core/ascii.h"
#include "core/cgroup.h"
#include "core/error.h"
#include "milrun/memory.h"

namespace milrun {
namespace {

using std::size_t;

struct Limit {
  size_t bytes = SIZE_MAX;
  std::string_view source;

  void lower_to(size_t other, std::string_view other_source) {
    if (other < bytes) *this = {other, other_source};
  }
};

std::atomic<size_t> in_use = 0;
std::atomic<size_t> chosen_limit = 0;
/// The limit when it was last looked up. That reads files, so it is done again only before a refusal.
std::atomic<size_t> known_limit = 0;
std::atomic<void (*)()> idle_memory_release = nullptr;

std::string size_text(size_t bytes) {
  constexpr size_t kMegabyte = size_t{1} << 20;
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  return bytes < kMegabyte ? fmt::format("{} KB", bytes >> 10) : fmt::format("{} MB", bytes >> 20);
}

/// The limits that make an allocation fail.
Limit resource_limit() {
  Limit limit;
  rlimit value = {};
  if (getrlimit(RLIMIT_AS, &value) == 0) limit.lower_to(value.rlim_cur, "the address-space limit (ulimit -v)");
  if (getrlimit(RLIMIT_DATA, &value) == 0) limit.lower_to(value.rlim_cur, "the data limit (ulimit -d)");
  return limit;
}

Limit default_limit() {
  Limit limit{static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE), "this machine's memory"};
  for (const std::string& folder : cgroup_folders("memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (size_t bytes = 0; std::ifstream(folder + file) >> bytes) limit.lower_to(bytes, "the cgroup's limit");
    }
  }
  // Passing one of these limits gets the process killed, so a sixteenth is kept for the memory that is not counted.
  limit.bytes -= limit.bytes / 16;
  const Limit resource = resource_limit();
  limit.lower_to(resource.bytes, resource.source);
  return limit;
}

Limit look_up_limit() {
  for (;;) {
    const size_t chosen = chosen_limit.load();
    const Limit limit = chosen > 0 ? Limit{chosen} : default_limit();
    known_limit.store(limit.bytes);
    if (chosen_limit.load() == chosen) return limit;
  }
}

bool is_within_limit(size_t bytes, size_t used, size_t limit) { return used <= limit && bytes <= limit - used; }

bool try_charge(size_t bytes) {
  size_t used = in_use.load(std::memory_order_relaxed);
  while (is_within_limit(bytes, used, known_limit.load(std::memory_order_relaxed))) {
    if (in_use.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed)) return true;
  }
  return false;
}

}  // namespace

void release_idle_memory() {
  if (const auto release = idle_memory_release.load()) release();
}

void set_max_memory(size_t bytes) {
  chosen_limit.store(bytes);
  known_limit.store(bytes);
  if (bytes > 0 && !has_room_for(0)) release_idle_memory();
}

size_t max_memory() { return look_up_limit().bytes; }

void charge_memory(size_t bytes) {
  if (bytes == 0 || try_charge(bytes)) return;
  const Limit limit = look_up_limit();
  if (try_charge(bytes)) return;
  if (bytes <= limit.bytes) release_idle_memory();
  if (try_charge(bytes)) return;
  fail_environment("out of memory: it needs {} more, with {} in use, and the limit is {} ({})", size_text(bytes),
                   size_text(in_use.load()), size_text(limit.bytes),
                   limit.source.empty() ? "set by --max-memory or set_max_memory"
                                        : fmt::format("from {}, the default of --max-memory", limit.source));
}

void refund_memory(size_t bytes) { in_use.fetch_sub(bytes, std::memory_order_relaxed); }

bool has_room_for(size_t bytes) {
  return is_within_limit(bytes, in_use.load(std::memory_order_relaxed), known_limit.load(std::memory_order_relaxed));
}

void* allocate_charged(size_t bytes, FunctionRef<void*()> allocate) {
  charge_memory(bytes);
  if (void* memory = allocate()) return memory;
  release_idle_memory();
  if (void* memory = allocate()) return memory;
  refund_memory(bytes);
  fail_environment("out of memory: cannot allocate {}{}", size_text(bytes), system_limit_note());
}

void set_idle_memory_release(void (*release)()) { idle_memory_release.store(release); }

std::string system_limit_note() {
  const Limit limit = resource_limit();
  return limit.source.empty() ? "" : fmt::format("; {} is {}", limit.source, size_text(limit.bytes));
}

std::string out_of_memory_message() {
  try {
    return "out of memory" + system_limit_note();
  } catch (const std::bad_alloc&) {
    return "out of memory";  // A string this short allocates nothing.
  }
}

void spare_address_space() {
#ifdef M_ARENA_MAX
  if (!resource_limit().source.empty()) mallopt(M_ARENA_MAX, 2);
#endif
}

size_t parse_size(std::string_view text) {
  constexpr std::string_view kPrefixes = "kmgt";
  double bytes = 0;
  const char* const end = text.data() + text.size();
  const char* next = std::from_chars(text.data(), end, bytes, std::chars_format::fixed).ptr;
  if (next != end && *next == ' ') ++next;
  std::string unit = lower_case({next, end});
  if (const size_t power = unit.empty() ? std::string::npos : kPrefixes.find(unit[0]); power != std::string::npos) {
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1).starts_with('i') ? 2 : 1);
  }
  const bool is_size = (unit.empty() || unit == "b") && bytes >= 1 && bytes < 0x1p63;
  if (!is_size) fail_input("'{}' is not a size such as 512M or 4G", text);
  return static_cast<size_t>(bytes);
}

}  // namespace milrun
