// Real models, with the answers that their sources record or that their programs imply.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "core/mapped_file.h"
#include "formats/byte_reader.h"
#include "milrun/milrun.h"
#include "support/errors.h"
#include "support/shared.h"

namespace milrun {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

fs::path corpus(const std::string& path) { return test::shared_folder() / "corpus" / path; }

Model open_case(const std::string& name, const std::string& function = "") {
  return Model(corpus("case-" + name) / "model.mil", {.function = function});
}

Floats first_output(const Model& model, const TensorMap& inputs, State* state = nullptr) {
  return model.predict(inputs, {.state = state}).begin()->second.to_floats();
}

Floats ramp(int count, float first = 0) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

bool all_finite(const TensorMap& outputs) {
  return !outputs.empty() && std::ranges::all_of(outputs, [](const TensorMap::Entry& output) {
    return std::ranges::all_of(output.second.to_floats(), [](float value) { return std::isfinite(value); });
  });
}

/// Thirty seconds at 16 kHz.
Floats speech() {
  const SharedBytes file = map_file(corpus("silero-256ms-v6.2.1/02_pyannote_sample.wav"));
  Floats samples;
  for (formats::ByteReader reader(file.text(), file.text().find("data") + 8); reader.remaining() > 0;) {
    samples.push_back(static_cast<float>(reader.read<std::int16_t>()) / 32768);
  }
  return samples;
}

using Corpus = test::SharedTest;

TEST_F(Corpus, SileroFollowsTheTraceFromAppleHardware) {
  constexpr int kChunk = 4096;
  constexpr int kContext = 64;
  Floats audio = speech();
  audio.resize((audio.size() + kChunk - 1) / kChunk * kChunk, float{audio.back()});
  audio.insert(audio.begin(), kContext, 0);
  const std::string trace(map_file(corpus("silero-256ms-v6.2.1/02_pyannote_sample.json")).text());
  const std::string key = "\"probability\":";

  for (const Precision precision : {Precision::kAuto, Precision::kFp32}) {
    const Model model(corpus("silero-256ms-v6.2.1/SileroVAD256ms.mlmodelc"), {.precision = precision});
    TensorMap inputs{{"hidden_state", Tensor(DType::kFp32, {1, 128})}, {"cell_state", Tensor(DType::kFp32, {1, 128})}};
    std::vector<double> differences;
    for (size_t at = trace.find(key); at != std::string::npos; at = trace.find(key, at + 1)) {
      inputs.set("audio_input",
                 Tensor::borrow(DType::kFp32, {1, kContext + kChunk}, &audio[differences.size() * kChunk]));
      const TensorMap outputs = model.predict(inputs);
      inputs.set("hidden_state", outputs.at("new_hidden_state"));
      inputs.set("cell_state", outputs.at("new_cell_state"));
      differences.push_back(
          std::abs(outputs.at("vad_output").to_floats().at(0) - std::stod(trace.substr(at + key.size()))));
    }
    ASSERT_EQ(differences.size(), 118);
    const double mean = std::accumulate(differences.begin(), differences.end(), 0.0) / 118;
    EXPECT_LE(mean, 0.002);
    EXPECT_LE(std::ranges::max(differences), 0.05);
    RecordProperty(precision == Precision::kAuto ? "auto" : "fp32",
                   fmt::format("mean {:.5f}, largest {:.4f}", mean, std::ranges::max(differences)));
  }
}

TEST_F(Corpus, StatefulSmokeCountsUp) {
  for (const char* form : {"SmokeStatefulKV_macOS.mlmodelc", "SmokeStatefulKV.mlpackage"}) {
    const Model model(corpus("stateful-smoke") / form);
    State state = model.make_state();
    for (const int peak : {5, 6, 7}) {
      const Floats logits = first_output(model, model.with_random_inputs({}), &state);
      EXPECT_EQ(std::ranges::max_element(logits) - logits.begin(), peak);
    }
  }
}

/// log10 of one frame's 80 bands, on Slaney's mel scale, from a Hann window of 400 samples.
std::vector<double> log_mel(const float* frame) {
  const auto edge = [](int band) {
    const double log_step = std::log(6.4) / 27;
    const double mel = band * (15 + std::log(8.0) / log_step) / 81;
    return mel < 15 ? mel * 200 / 3 : 1000 * std::exp(log_step * (mel - 15));
  };
  std::vector<double> bands(80);
  for (int bin = 0; bin <= 200; ++bin) {
    std::complex<double> sum;
    for (int i = 0; i < 400; ++i) {
      const double angle = 2 * std::numbers::pi * i / 400;
      sum += frame[i] * (0.5 - 0.5 * std::cos(angle)) * std::polar(1.0, angle * bin);
    }
    for (int band = 0; band < 80; ++band) {
      const double rising = (bin * 40 - edge(band)) / (edge(band + 1) - edge(band));
      const double falling = (edge(band + 2) - bin * 40) / (edge(band + 2) - edge(band + 1));
      bands[band] += std::norm(sum) * std::max(std::min(rising, falling), 0.0) * 2 / (edge(band + 2) - edge(band));
    }
  }
  // Whisper adds 1e-10, which the conversion made the smallest fp16.
  for (double& band : bands) band = std::log10(band + 0x1p-24);
  return bands;
}

TEST_F(Corpus, WhisperFrontEndGivesTheLogMelSpectrogram) {
  const Tensor audio = Tensor({480000}, speech()).to(DType::kFp16);
  const Floats got = first_output(Model(corpus("whisper-tiny-mel/MelSpectrogram.mlmodelc")), {{"audio", audio}});
  const double floor = std::ranges::max(got) - 2;
  const Floats samples = audio.to_floats();
  for (const int frame : {800, 1500, 2500}) {
    const std::vector<double> expected = log_mel(&samples[frame * 160 - 200]);
    for (int band = 0; band < 80; ++band) {
      EXPECT_NEAR(got.at(band * 3000 + frame), std::max((expected[band] + 4) / 4, floor), 0.02) << frame << " " << band;
    }
  }
}

TEST_F(Corpus, SmallModelsDoWhatTheirNamesSay) {
  EXPECT_THAT(first_output(Model(corpus("add/add_model.mlmodelc")),
                           {{"x", Tensor({1, 10}, ramp(10))}, {"y", Tensor({1, 10}, ramp(10, 1))}}),
              ElementsAre(0, 2, 6, 12, 20, 30, 42, 56, 72, 90));
  Floats scores(1025);
  scores[777] = 1;
  EXPECT_THAT(first_output(Model(corpus("argmax/Argmax.mlmodelc")), {{"input", Tensor({1025}, scores)}}),
              ElementsAre(777));
  EXPECT_THAT(
      first_output(Model(corpus("transpose-range/TransposeEncoder.mlmodelc")), {{"x", Tensor({1, 2, 3}, ramp(6))}}),
      ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_F(Corpus, CompressedConstantsDecode) {
  const float a = -0x1.58630ap+3;
  const float b = 0x1.292f1ap+3;
  const float row[] = {-0x1.b538b8p+4, 0x1.378594p+3, -0x1.7fbe78p+2};
  const std::pair<std::string, Floats> cases[] = {
      {"blockwise-int4", {0, 0.25, 2, 0.25, 0.75, -0.25, -0.5, 0.75, 0}},
      {"sparse-blockwise", {4.5, 7, 0, 2.5, 0, 3, 0, 0, 0}},
      {"lut-to-sparse", {b, 0, b, b, a, a, 0, a, 0}},
      {"constexpr-cast",
       {-0x1.05cp+0, 0x1.228p-2, -0x1.628p-1, 0x1.664p-2, 0x1.1acp+0, -0x1.454p-4, 0x1.05p-2, -0x1.6d4p+0, -0x1.33p-2}},
      {"lut-vector", {row[0], row[1], row[2], row[0], row[1], row[2], row[0], row[1], row[2], row[0], row[1], row[2]}},
  };
  for (const auto& [name, added] : cases) {
    EXPECT_EQ(first_output(open_case(name), {{"x", Tensor(DType::kFp32, {std::ssize(added) / 3, 3})}}), added) << name;
  }
}

TEST_F(Corpus, ControlFlowAndStateRun) {
  const Model branches(corpus("case-cond/model.mil"), {.random_weights = true});
  EXPECT_THAT(first_output(branches, {{"x", Tensor({1, 2, 4, 4}, ramp(32, -5))}, {"y", Tensor({1}, Floats{0})}}),
              ElementsAre(0, 0, 0, 0, 0, 1, 3, 4, 5, 11, 12, 13, 15, 16, 17, 19, 20, 21));
  EXPECT_THAT(first_output(branches, {{"x", Tensor({1, 2, 4, 4}, Floats(32, -2))}, {"y", Tensor({1}, Floats{1})}}),
              testing::Contains(FloatNear(-2, 1e-5)));
  EXPECT_THAT(first_output(open_case("while-list"), {{"x", Tensor({2, 3}, ramp(6))}}),
              ElementsAre(0, 0, 0, 0, 0, 0, 0, 2, 4, 6, 8, 10));

  const Model counter = open_case("two-states");
  State state = counter.make_state();
  EXPECT_THAT(first_output(counter, {{"x", Tensor({1, 4}, ramp(4))}}, &state), ElementsAre(0, 2, 4, 6));
  EXPECT_THAT(first_output(counter, {{"x", Tensor({1, 4}, ramp(4))}}, &state), ElementsAre(0, 5, 10, 15));
}

TEST_F(Corpus, FlexibleAndOptionalInputsRun) {
  const Tensor y({1, 3}, ramp(3));
  EXPECT_THAT(first_output(open_case("default-range"), {{"y", y}}), ElementsAre(4.5, 5.5, 6.5));
  EXPECT_THAT(first_output(open_case("default-range"), {{"x", Tensor({1, 5}, ramp(5))}, {"y", y}}),
              ElementsAre(10, 11, 12));
  EXPECT_THAT(first_output(open_case("enumerated"), {{"x", Tensor({1, 3}, ramp(3, -1))}}), ElementsAre(0, 0, 1));
  EXPECT_THAT(first_output(open_case("enumerated-image"), {{"img", Tensor({1, 3, 8, 32}, ramp(768))}}),
              ElementsAre(127.5, 383.5, 639.5));
  EXPECT_ERROR(first_output(open_case("enumerated-image"), {{"img", Tensor({1, 3, 32, 8}, ramp(768))}}),
               "[1, 3, 8, 32]");
  EXPECT_THAT(first_output(open_case("multifunction", "second"), {{"input", Tensor({3}, ramp(3, -1))}}),
              ElementsAre(0, 0, 1));
  EXPECT_THAT(first_output(open_case("multifunction"), {{"input", Tensor({0}, Floats{})}}), ElementsAre());
}

TEST_F(Corpus, AttentionRuns) {
  // With x = 2I, each row attends to itself with a score of 2, and to the others with 0.
  Floats x(16);
  Floats expected(16, static_cast<float>(2 / (std::exp(2) + 3)));
  for (int i = 0; i < 16; i += 5) {
    x[i] = 2;
    expected[i] *= std::exp(2.0F);
  }
  EXPECT_THAT(first_output(open_case("sdpa"), {{"x", Tensor({1, 1, 4, 4}, x)}}), Pointwise(FloatNear(1e-5), expected));
}

/// The models of the corpus, by folder, in each of their forms.
std::map<std::string, std::vector<fs::path>> all_models() {
  std::map<std::string, std::vector<fs::path>> models;
  for (const fs::directory_entry& folder : fs::directory_iterator(corpus(""))) {
    const std::string name = folder.path().filename();
    if (!folder.is_directory() || name.starts_with("nn-")) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const fs::path extension = entry.path().extension();
      if (extension == ".mlmodelc" || extension == ".mlpackage" || extension == ".mil") models[name].push_back(entry);
    }
  }
  return models;
}

TEST_F(Corpus, EveryModelPassesItsChecksAndBothFormsAgree) {
  // The first cannot run at any shape: it tiles by -1 / 128. The second has NaN scales. The third is only slow.
  const std::vector<std::string> only_checked{"kokoro-duration", "minilm-w8a8", "whisper-large-decoder"};
  int compared = 0;
  for (const auto& [name, forms] : all_models()) {
    std::vector<std::vector<Floats>> results;
    for (const fs::path& path : forms) {
      SCOPED_TRACE(path.string());
      const bool lacks_weights =
          test::error_of([&] { (void)Model(path); }).find("--random-weights") != std::string::npos;
      const Model model(path, {.random_weights = lacks_weights});
      if (std::ranges::count(only_checked, name) > 0) continue;
      std::map<std::string, std::vector<int64_t>> shapes;
      // Its default of one sample is shorter than its padding.
      if (name == "parakeet-eou-preprocessor") shapes["audio_signal"] = {1, 16000};
      TensorMap given;
      if (name == "yolov8n-pipeline") given.set("confidenceThreshold", Tensor({}, Floats{0.0001}));
      State state = model.make_state();
      const TensorMap outputs = model.predict(model.with_random_inputs(given, 1, shapes), {.state = &state});
      EXPECT_TRUE(all_finite(outputs));
      results.emplace_back();
      for (const auto& output : outputs) results.back().push_back(output.second.to_floats());
    }
    if (forms.size() != 2 || forms[0].extension() == forms[1].extension()) continue;
    EXPECT_FALSE(results.at(0).at(0).empty()) << name;
    EXPECT_TRUE(results.at(0) == results.at(1)) << name;
    ++compared;
  }
  EXPECT_EQ(compared, 9);
}

TEST_F(Corpus, TheFiveProgramsRunFromTheirTextAlone) {
  for (const std::string name :
       {"conformer-int8", "parakeet-lut2", "modernbert-nli", "byt5-decoder", "qwen3-asr-decoder"}) {
    const Model model(test::shared_folder() / "programs" / (name + ".mil"), {.random_weights = true});
    State state = model.make_state();
    const TensorMap outputs = model.predict(model.with_random_inputs({}), {.state = &state});
    EXPECT_TRUE(all_finite(outputs)) << name;
    // Beyond this, a real fp16 run would be near overflow, and timings would not be typical.
    const Floats values = outputs.begin()->second.to_floats();
    const float largest = std::max(std::ranges::max(values), -std::ranges::min(values));
    EXPECT_THAT(largest, testing::AllOf(testing::Gt(0.01), testing::Lt(1000))) << name;
  }
}

}  // namespace
}  // namespace milrun
