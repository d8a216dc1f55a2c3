// The options of each kind of task, and the table of kinds. A job's mark holds a digest of its options in the order in
// which they stand here, so moving or renaming one keeps unfinished batches from resuming. Adding one does not.
#include "tasks/kinds.h"

#include <algorithm>

#include "core/error.h"
#include "core/thread_pool.h"
#include "tasks/speech/families/open.h"

namespace milrun::tasks {
namespace {

OptionList compute_options(Options& options) {
  return {precision_option(options), device_option(options), threads_option(options)};
}

Option tokenizer_option(std::string& tokenizer, std::string_view owner) {
  return Option("tokenizer", &tokenizer, "PATH", fmt::format("Default: the one beside the {}, or fetch it", owner),
                {.syntax = Syntax::kPath, .serve_help = "That of one model, if it is not beside it"});
}

OptionList tokenizer_options(std::string& tokenizer, std::string& tokenizer_class) {
  return {tokenizer_option(tokenizer, "model"),
          Option("tokenizer-class", &tokenizer_class, "NAME", "Such as bert, gpt2 or clip, if no file says",
                 {.syntax = Syntax::kNotEmpty, .serve_help = "As for embed", .serve_placeholder = "CLASS"})};
}

OptionList text_bundle_options(TextBundle& bundle, Options& options) {
  const Option truncate("truncate", &bundle.truncate, "", "Cut a text that is longer than the model takes",
                        {.serve_help = "Cut a text that is too long, rather than refuse it"});
  return tokenizer_options(bundle.tokenizer, bundle.tokenizer_class) + OptionList{truncate} + compute_options(options);
}

/// For a model that reads a whole text in one call.
OptionList encoder_options(TextBundle& bundle, Options& options) {
  const OptionRules id{.range = IntegerRange(0, INT32_MAX), .serve_help = "As for embed"};
  return OptionList{
             function_option(options, "Default: the smallest that fits each text"),
             Option("pad-id", &bundle.padding_id, "N", "The token that pads a text, if no file says", id),
             Option("first-position", &bundle.first_position, "N", "Where position ids start, if no file says", id)} +
         text_bundle_options(bundle, options);
}

Option generation_config_option(bool& is_used) {
  return Option("no-generation-config", &is_used, "",
                "Take only the end tokens from the model's generation_config.json",
                {.keyword = "use_generation_config"});
}

TextBundle with_model(TextBundle bundle, const Task& task) {
  bundle.name = task.model;
  bundle.options = task.model_options;
  bundle.loaded = task.loaded;
  return bundle;
}

OptionList labelled_photo_options(Strings& classes, PhotoOptions& photo, Options& options) {
  return OptionList{
             Option("classes", &classes, "A,B,...", "The model's classes in order", {.syntax = Syntax::kNames})} +
         photo_options(photo, options);
}

template <class Kind>
std::unique_ptr<Task> make_task() {
  return std::make_unique<Kind>();
}

}  // namespace

std::span<const TaskKind> task_kinds() {
  static constexpr TaskKind kKinds[] = {
      {.name = "transcribe",
       .make = make_task<TranscribeTask>,
       .fits = is_speech_bundle,
       .is_bundle = true,
       .serves = "transcriptions"},
      {.name = "vad", .make = make_task<VadTask>},
      {.name = "embed_audio", .make = make_task<EmbedAudioTask>, .fits = EmbedAudioTask::fits},
      {.name = "embed_text", .make = make_task<EmbedTextTask>, .fits = TextEmbedder::fits, .serves = "embeddings"},
      {.name = "classify", .make = make_task<ClassifyTask>, .fits = TextClassifier::fits, .serves = "labels"},
      {.name = "classify_image",
       .make = make_task<ClassifyImageTask>,
       .fits = PhotoModel::fits,
       .fits_loosely = true,
       .serves = "labels"},
      {.name = "embed_image",
       .make = make_task<EmbedImageTask>,
       .fits = PhotoModel::fits,
       .fits_loosely = true,
       .serves = "embeddings"},
      {.name = "detect", .make = make_task<DetectTask>, .fits = Detector::fits, .serves = "detections"},
      {.name = "phonemize", .make = make_task<PhonemizeTask>},
      {.name = "generate", .make = make_task<GenerateTask>},
  };
  return kKinds;
}

Option function_option(Options& options, std::string help) {
  return Option("function", &options.function, "NAME", std::move(help));
}

Option precision_option(Options& options) {
  const auto set = [&options](const std::string& name) { options.precision = parse_precision(name); };
  return Option("precision", setter<std::string>(set, "auto"), "MODE", "auto (the default), fp32, int8 or fp16",
                {.choices = {"auto", "fp32", "int8", "fp16"}});
}

Option device_option(Options& options) {
  const auto set = [&options](const std::string& name) {
    check_device_name(name);
    options.device = name;
  };
  return Option("device", setter<std::string>(set, "cpu"), "NAME", "cpu (the default), gpu or vulkan:N");
}

Option threads_option(Options& options) {
  return Option("threads", &options.threads, "N", "Default: as many as the process may use",
                {.range = IntegerRange(1, kMaxThreads),
                 .changes_results = false,
                 .expected = "a positive number, or None for every CPU"});
}

Option scaling_option(std::string& scaling, std::string help) {
  return Option(
      "scaling", &scaling, "KIND", std::move(help),
      {.choices = {"stretch", "crop", "fit"}, .in_requests = true, .serve_help = "For requests that give none"});
}

OptionList photo_options(PhotoOptions& photo, Options& options) {
  return OptionList{
             scaling_option(photo.scaling, "stretch, crop or fit each photo (default: as the model expects)"),
             Option("crop-fraction", &photo.crop_fraction, "F",
                    "Keep only this much of the photo's centre, such as 0.875",
                    {.range = RealRange(kLeastCropFraction, 1), .serve_help = "As for classify"}),
             Option(
                 "interpolation", &photo.interpolation, "KIND",
                 "nearest, bilinear, bicubic, lanczos or opencv (default: as the model expects)",
                 {.choices = {"nearest", "bilinear", "bicubic", "lanczos", "opencv"}, .serve_help = "As for classify"}),
             Option("draft", &photo.drafts, "", "Decode large JPEG files at a smaller size: quicker, but not exact"),
             function_option(options)} +
         compute_options(options);
}

Option seed_option(std::uint64_t& seed, std::string help) {
  return Option("seed", &seed, "N", std::move(help),
                {.range = IntegerRange(0, INT64_MAX), .expected = "a number from 0 to 2**63 - 1"});
}

OptionList TranscribeTask::open_options() {
  return OptionList{tokenizer_option(tokenizer, "bundle")} + compute_options(model_options);
}

OptionList TranscribeTask::call_options() {
  const auto set_timestamps = [this](const std::string& name) { call.timestamps = parse_timestamps(name); };
  return {Option("language", &call.language, "NAME", "A code or an English name (default: detect it)",
                 {.syntax = Syntax::kNotEmpty, .in_requests = true}),
          Option("prompt", &call.prompt, "TEXT", "Text that guides the spelling and the style", {.in_requests = true}),
          Option("translate", &call.translate, "", "Write English, whatever is spoken"),
          Option("timestamps", setter<std::string>(set_timestamps, "auto"), "KIND",
                 "auto (the default), none, segment or word", {.choices = {"auto", "none", "segment", "word"}}),
          Option("temperature", &call.temperature, "T",
                 "Decode once, at this temperature (default: 0, and Whisper retries poor results hotter)",
                 {.range = RealRange(0, 2)}),
          Option("reference-decoding", &call.reference_decoding, "",
                 "Decode as the model's reference code does, pauses and noise too")};
}

void TranscribeTask::open() { pipeline = open_transcriber({ModelFolder(model), model_options, tokenizer}); }

OptionList VadTask::open_options() {
  return OptionList{function_option(model_options)} + compute_options(model_options);
}

OptionList VadTask::call_options() {
  const auto seconds = [](std::string_view name, double& value, std::string_view help) {
    return Option(name, &value, "S", fmt::format("{} (default: {})", help, value));
  };
  return {
      Option("probabilities", &call.keep_probabilities, "", "Add the chance of speech in each step", {.needs = "json"}),
      Option("threshold", &call.threshold, "P",
             "The chance at which speech starts (default: 0.5 for 32 ms, 0.85 for 256 ms)",
             {.syntax = Syntax::kNotEmpty}),
      seconds("min-speech", call.min_speech, "Drop shorter segments"),
      seconds("min-silence", call.min_silence, "A shorter pause does not end a segment"),
      seconds("max-speech", call.max_speech, "Split longer segments; 'inf' never does"),
      seconds("padding", call.padding, "Added to both ends of a segment")};
}

void VadTask::open() { pipeline = std::make_shared<VoiceDetector>(model, model_options); }

bool EmbedAudioTask::fits(const ModelFolder& folder) {
  const FunctionInfo function = inspect(folder.fetch_without_weights(folder.only_model())).functions.at(0);
  // A model that takes only integers is left to the text embedder, which can say what it lacks.
  return !TextEmbedder::reads_text(function) &&
         std::ranges::any_of(function.inputs, [](const Feature& input) { return input.dtype != DType::kInt32; });
}

OptionList EmbedAudioTask::open_options() {
  return OptionList{Option("pooling", &embedding.pooling, "KIND", "mean or max, if the model and its files do not say",
                           {.choices = {"mean", "max"}}),
                    Option("normalize", &embedding.normalize, "", "Scale to a length of 1"),
                    Option("front-end", &embedding.front_end, "SPEC",
                           "For audio: kaldi, whisper, parakeet or samples, with any ',KEY=VALUE' (default: as "
                           "preprocessor_config.json says)",
                           {.syntax = Syntax::kNotEmpty}),
                    function_option(model_options)} +
         compute_options(model_options);
}

void EmbedAudioTask::open() { pipeline = std::make_shared<AudioEmbedder>(model, model_options, embedding); }

OptionList EmbedTextTask::open_options() {
  return OptionList{Option("pooling", &embedding.pooling, "KIND",
                           "mean, cls, max or last, if the model and its files do not say",
                           {.choices = {"mean", "cls", "max", "last"}, .serve_help = "As for embed"}),
                    Option("normalize", &embedding.normalize, "",
                           "Scale to a length of 1 (default: unless the model's modules.json does not)",
                           {.negative_help = "Do not scale to a length of 1",
                            .serve_help = "Scale every embedding to a length of 1"}),
                    Option("prompt", &embedding.prompt, "TEXT",
                           "Put this before each text (default: the model's default prompt)",
                           {.serve_help = "As for embed"})} +
         encoder_options(bundle, model_options);
}

void EmbedTextTask::open() { pipeline = std::make_shared<TextEmbedder>(with_model(bundle, *this), embedding); }

OptionList ClassifyTask::open_options() {
  return OptionList{Option("classes", &classes, "A,B,...",
                           "The model's classes in order (default: config.json's id2label)",
                           {.syntax = Syntax::kNames, .serve_help = "As for classify"})} +
         encoder_options(bundle, model_options);
}

OptionList ClassifyTask::call_options() {
  return {Option("labels", &call.labels, "A,B,...", "Choose among these, with an inference model",
                 {.syntax = Syntax::kNames, .in_requests = true}),
          Option("hypothesis", &call.hypothesis, "TEXT", fmt::format("Default: '{}'", call.hypothesis),
                 {.needs = "labels", .in_requests = true}),
          Option("multi-label", &call.multi_label, "", "Judge each of the labels alone",
                 {.needs = "labels", .in_requests = true})};
}

void ClassifyTask::open() { pipeline = std::make_shared<TextClassifier>(with_model(bundle, *this), classes); }

OptionList ClassifyImageTask::open_options() { return labelled_photo_options(classes, photo, model_options); }

OptionList ClassifyImageTask::call_options() {
  return {Option("top", &top, "N", "For photos: show this many classes (default: all of up to 20, or else 5)",
                 {.range = IntegerRange(1, INT32_MAX), .expected = "a positive number, or None", .in_requests = true})};
}

void ClassifyImageTask::open() {
  pipeline = std::make_shared<ImageClassifier>(PhotoBundle{model, model_options, photo, loaded}, classes);
}

OptionList DetectTask::open_options() {
  return OptionList{Option("map", &map, "KIND",
                           "What an output for each pixel holds: classes, matte or depth (default: as the model says)",
                           {.choices = {"classes", "matte", "depth"}, .serve_help = "As for detect"})} +
         labelled_photo_options(classes, photo, model_options);
}

OptionList DetectTask::call_options() {
  const OptionRules fraction{.range = RealRange(0, 1), .in_requests = true};
  return {Option("min-score", &call.min_score, "S", "Keep objects that score more (default: 0.25, or the model's)",
                 fraction),
          Option("iou", &call.iou, "T",
                 "Of two boxes that overlap by more, drop the worse (default: 0.7, or the model's)", fraction),
          Option("max-detections", &call.max_detections, "N", "For each photo (default: 300 for a YOLO, or else all)",
                 {.range = IntegerRange(1, INT32_MAX), .expected = "a positive number, or None", .in_requests = true}),
          Option("class-agnostic", &call.class_agnostic, "", "Let a box suppress those of other classes too",
                 {.in_requests = true}),
          Option("only", &call.only, "A,B,...", "Keep only the objects with these labels",
                 {.syntax = Syntax::kNames, .in_requests = true})};
}

void DetectTask::open() {
  pipeline = std::make_shared<Detector>(PhotoBundle{model, model_options, photo, loaded}, classes, map);
}

OptionList EmbedImageTask::open_options() {
  return OptionList{
             Option("pooling", &embedding.pooling, "KIND", "cls, mean or max, for a model with a row for each patch",
                    {.choices = {"cls", "mean", "max"}}),
             Option("normalize", &embedding.normalize, "", "Scale to a length of 1")} +
         photo_options(photo, model_options);
}

void EmbedImageTask::open() {
  pipeline = std::make_shared<ImageEmbedder>(PhotoBundle{model, model_options, photo, loaded}, embedding);
}

OptionList PhonemizeTask::open_options() { return text_bundle_options(bundle, model_options); }

OptionList PhonemizeTask::call_options() {
  return {Option("language", &call.language, "CODE", "Such as eng-us (the default), spa or ger",
                 {.syntax = Syntax::kNotEmpty}),
          Option("max-tokens", &call.max_tokens, "N", "For each word (default: the model's limit)",
                 {.range = IntegerRange(1, INT32_MAX), .expected = "a positive number, or None"}),
          generation_config_option(call.use_generation_config)};
}

void PhonemizeTask::open() { pipeline = std::make_shared<Phonemizer>(with_model(bundle, *this)); }

OptionList GenerateTask::open_options() {
  return OptionList{function_option(model_options)} + tokenizer_options(tokenizer, tokenizer_class) +
         compute_options(model_options);
}

OptionList GenerateTask::call_options() {
  SamplingOptions& sampling = call.sampling;
  return {Option("max-tokens", &call.max_tokens, "N", "Default: the model's limit, or until its context is full"),
          Option("stop", &call.stop, "TEXT", "End before this text; may be repeated"),
          Option("temperature", &sampling.temperature, "T", "0 takes the likeliest token (default: the model's)"),
          Option("top-k", &sampling.top_k, "K", "Draw from the K likeliest tokens"),
          Option("top-p", &sampling.top_p, "P", "Draw from the likeliest tokens that together reach P"),
          Option("min-p", &sampling.min_p, "P", "Drop tokens that are less likely than P times the likeliest"),
          Option("repetition-penalty", &call.repetition_penalty, "R", "1 is none (default: the model's)"),
          seed_option(sampling.seed, "For the draws (default: 0)"),
          generation_config_option(call.use_generation_config)};
}

void GenerateTask::open() {
  pipeline = std::make_shared<TextGenerator>(TextGenerator::open(model, model_options, tokenizer, tokenizer_class));
}

}  // namespace milrun::tasks
