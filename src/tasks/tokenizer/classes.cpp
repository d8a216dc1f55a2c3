#include "tasks/tokenizer/classes.h"

#include <utility>

#include "core/ascii.h"

namespace milrun::tasks {

using enum TokenizerFamily;

std::string short_class_name(std::string_view name) {
  std::string short_name = lower_case(name.substr(0, name.find("Tokenizer")));
  std::erase_if(short_name, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return short_name;
}

TokenizerFamily family_of(std::string_view short_name) {
  // The classes of a family, and the model types for which AutoTokenizer chooses one of them.
  static constexpr std::pair<TokenizerFamily, std::string_view> kNames[] = {
      {kBert,
       " bert convbert distilbert dpr dprcontextencoder dprquestionencoder dprreader electra ernie layoutlm lxmert"
       " megatronbert mobilebert nezha nomicbert qdqbert retribert squeezebert "},
      {kBertWords, " funnel layoutlmv2 splinter "},
      {kBlenderbot, " blenderbot "},
      {kBloom, " bloom "},
      {kClip, " clip clipseg cliptextmodel groupvit owlv2 owlvit xclip "},
      {kCohere, " cohere cohere2 "},
      {kDeberta, " deberta "},
      {kGemma, " gemma gemma2 gemma3 gemma3text recurrentgemma "},
      {kGpt2, " codegen gpt2 gptbigcode gptj gptneo opt phi starcoder2 "},
      {kGptNeox, " gptneox mamba mpt olmo olmo2 olmoe rwkv stablelm "},
      {kLlama, " codellama llama mistral mixtral phi3 "},
      {kMbart, " mbart "},
      {kMbart50, " mbart50 "},
      {kMpnet, " mpnet "},
      {kNllb, " nllb nllbmoe "},
      {kRoberta, " bart clap data2vectext ibert led longformer mvp roberta robertaprelayernorm "},
      {kT5, " longt5 mt5 t5 umt5 "},
      {kWhisper, " whisper "},
      {kXlnet, " xlnet "},
  };
  if (short_name.starts_with("qwen")) return kQwen;
  for (const auto& [family, names] : kNames) {
    if (names.find(" " + std::string(short_name) + " ") != std::string_view::npos) return family;
  }
  return kOther;
}

std::map<std::string_view, std::string_view> default_roles(TokenizerFamily family) {
  constexpr std::string_view kEnd = "<|endoftext|>";
  switch (family) {
    case kBert:
    case kDeberta:
      return {{"cls_token", "[CLS]"},
              {"sep_token", "[SEP]"},
              {"pad_token", "[PAD]"},
              {"unk_token", "[UNK]"},
              {"mask_token", "[MASK]"}};
    case kMbart:
    case kMbart50:
    case kMpnet:
    case kNllb:
    case kRoberta:
      return {{"bos_token", "<s>"},    {"cls_token", "<s>"},   {"eos_token", "</s>"},
              {"sep_token", "</s>"},   {"pad_token", "<pad>"}, {"unk_token", family == kMpnet ? "[UNK]" : "<unk>"},
              {"mask_token", "<mask>"}};
    case kGpt2:
    case kGptNeox:
    case kWhisper:
      return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
    case kQwen:
      return {{"eos_token", kEnd}, {"pad_token", kEnd}, {"unk_token", kEnd}};
    case kClip:
      return {{"bos_token", "<|startoftext|>"}, {"eos_token", kEnd}, {"pad_token", kEnd}, {"unk_token", kEnd}};
    case kLlama:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case kBloom:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"pad_token", "<pad>"}, {"unk_token", "<unk>"}};
    case kGemma:
      return {{"bos_token", "<bos>"}, {"eos_token", "<eos>"}, {"pad_token", "<pad>"}, {"unk_token", "<unk>"}};
    case kCohere:
      return {{"bos_token", "<BOS_TOKEN>"}, {"eos_token", "<|END_OF_TURN_TOKEN|>"}, {"unk_token", "<UNK>"}};
    case kT5:
      return {{"eos_token", "</s>"}, {"pad_token", "<pad>"}, {"unk_token", "<unk>"}};
    case kBertWords:
    case kBlenderbot:
    case kXlnet:
    case kOther:
      break;
  }
  return {};
}

bool pads_left_by_default(TokenizerFamily family) {
  return family == kLlama || family == kGemma || family == kCohere || family == kXlnet;
}

}  // namespace milrun::tasks
