// The server's routes, without a socket or a worker.
#include <cstdlib>
#include <stdexcept>

#include "core/error.h"
#include "core/mapped_file.h"
#include "fuzz/targets.h"
#include "server/base/request_json.h"
#include "server/inflate.h"
#include "server/service.h"

namespace milrun::fuzz {
namespace {

server::Settings settings_for(Folder& folder) {
  // Audio of an unknown kind would start ffmpeg, which is not what is being tried.
  setenv("PATH", "/nonexistent", 1);
  const std::filesystem::path& root = folder.fill(unpack(map_file(MILRUN_FUZZ_DIR "/served.txt").text(), ""));
  server::Settings settings{.options = {.threads = 1}, .workers = 1, .max_body = 1 << 20};
  for (const auto& entry : std::filesystem::directory_iterator(root)) {
    settings.models.push_back({entry.path().filename(), entry.path()});
  }
  settings.report = [](std::string_view /*kind*/, std::string_view message) {
    throw std::logic_error(std::string(message));
  };
  return settings;
}

void read_request(const Files& files, server::Request& request) {
  std::string_view head = files[0].contents;
  const auto take_until = [&](std::string_view separator) {
    const std::string_view piece = head.substr(0, head.find(separator));
    head.remove_prefix(std::min(head.size(), piece.size() + separator.size()));
    return std::string(piece);
  };
  request.method = take_until(" ");
  request.set_target(take_until("\n"));
  while (!head.empty()) {
    const std::string name = take_until(": ");
    request.headers[name] = take_until("\n");
  }
  for (size_t i = 1; i < files.size(); ++i) {
    if (files[i].name == "tensors") {
      request.headers.emplace("inference-header-content-length", std::to_string(request.body.size()));
    }
    request.body += files[i].contents;
  }
}

/// Whatever the request held, an answer that is said to be JSON must be.
void check_answer(const server::Response& response) {
  if (response.status == server::kInternalError) throw std::logic_error("the server blames itself: " + response.body);
  if (response.content_type != "application/json") return;
  try {
    server::RequestJson::parse(R"({"answer":)" + response.body + "}");
  } catch (const std::exception& error) {
    throw std::logic_error(fmt::format("the answer is not JSON: {}: {}", error.what(), response.body));
  }
}

}  // namespace

std::string answer_request(const Files& files, Folder& /*folder*/) {
  static Folder models;
  static const server::Settings kSettings = settings_for(models);
  static server::Service service(kSettings);

  server::Request request;
  read_request(files, request);
  server::Response response;
  try {
    server::Route route;
    service.admit(request, true, route);
    server::inflate_body(request, kSettings.max_body);
    response = route.answer(request);
  } catch (...) {
    response = service.error_response(request, std::current_exception());
  }
  check_answer(response);
  return fmt::format("{} {}", static_cast<int>(response.status), response.body);
}

}  // namespace milrun::fuzz
