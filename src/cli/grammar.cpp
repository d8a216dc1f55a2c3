#include "cli/grammar.h"

#include <charconv>

#include "cli/time_limit.h"
#include "core/error.h"
#include "core/memory.h"
#include "core/thread_pool.h"
#include "milrun/memory.h"

namespace milrun::cli {
namespace {

/// "NAME=1x128"
void add_shape(const std::string& text, CallArguments& arguments) {
  const size_t equals = text.rfind('=');
  bool is_valid = equals != std::string::npos && equals > 0;
  std::vector<int64_t> shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data() + (is_valid ? equals : 0); is_valid && next != end;) {
    const std::from_chars_result result = std::from_chars(next + 1, end, shape.emplace_back());
    next = result.ptr;
    is_valid = result.ec == std::errc() && shape.back() >= 0 && (next == end || *next == 'x');
  }
  if (!is_valid) throw CLI::ValidationError("--shape", fmt::format("'{}' is not of the form NAME=1x128", text));
  arguments.shapes[text.substr(0, equals)] = shape;
}

}  // namespace

CLI::Option* not_empty(CLI::Option* option) {
  return option->check([](const std::string& value) { return value.empty() ? "it is empty" : ""; });
}

void add_model(CLI::App& command, std::string& model, std::string& function) {
  not_empty(command.add_option("MODEL", model,
                               "A .mlmodelc, .mlpackage, .mlmodel, .mil or zip, or hf:OWNER/REPO[/FOLDER][@REVISION]"))
      ->required()
      ->type_name("");
  command.add_option("--function", function, "A function other than the model's default")->type_name("NAME");
}

void add_resource_options(CLI::App& command, const std::function<void(const std::string&)>& set_precision,
                          int& threads) {
  command.add_option_function("--precision", set_precision, "auto (the default), fp32, int8 or fp16")
      ->check(CLI::IsMember({"auto", "fp32", "int8", "fp16"}).description(""))
      ->type_name("MODE");
  command.add_option("--threads", threads, "Default: as many as the process may use")
      ->check(CLI::Range(1, kMaxThreads).description(""))
      ->type_name("N");
  command
      .add_option_function<std::string>(
          "--max-memory",
          [](const std::string& size) {
            try {
              set_max_memory(parse_size(size));
            } catch (const Error& error) {
              throw CLI::ValidationError("--max-memory", error.what());
            }
          },
          "Such as 512M or 4G (default: what the machine or the cgroup has)")
      ->type_name("SIZE");
}

void add_model_options(CLI::App& command, Options& options) {
  add_resource_options(
      command, [&](const std::string& name) { options.precision = parse_precision(name); }, options.threads);
  command.add_flag_callback("--no-optimize", [&] { options.optimize = false; }, "Run op by op, as written, in fp32");
}

void add_call_options(CLI::App& command, CallArguments& arguments) {
  Options& options = arguments.options;
  add_model(command, arguments.model, options.function);
  not_empty(command.add_option("-i,--input", arguments.inputs,
                               "NAME=FILE (.npy, .npz or an image), NAME=NUMBER, or a folder or .npz of named arrays"))
      ->allow_extra_args(false)
      ->type_name("INPUT");
  command.add_flag("--resize", arguments.resize, "Stretch each image to the model's size, or to its --shape");
  command
      .add_option_function<std::vector<std::string>>(
          "--shape",
          [&](const std::vector<std::string>& shapes) {
            for (const std::string& shape : shapes) add_shape(shape, arguments);
          },
          "The shape of a random input or a resized image")
      ->allow_extra_args(false)
      ->type_name("NAME=1x128");
  command.add_flag("--random-inputs", arguments.random_inputs, "Fill the inputs that are not given");
  command.add_flag("--random-weights", options.random_weights, "Invent the weights; the outputs then mean nothing");
  command.add_option("--seed", options.seed, "For random inputs and weights (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->type_name("N");
  add_model_options(command, options);
  const auto set_timeout = [](double seconds) {
    if (!(seconds > 0)) throw CLI::ValidationError("--timeout must be above 0");
    start_time_limit(seconds);
  };
  command.add_option_function<double>("--timeout", set_timeout, "Fail if loading and running take longer")
      ->type_name("S");
}

}  // namespace milrun::cli
