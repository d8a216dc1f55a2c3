#include "tasks/speech/languages.h"

#include <algorithm>

#include "core/ascii.h"

namespace milrun::tasks {
namespace {

struct Language {
  std::string_view code;
  std::string_view name;
};

// Codes are those of Whisper's tokens, which follow ISO 639 but for Javanese. A code's first row has its usual name.
constexpr Language kLanguages[] = {{"af", "Afrikaans"},
                                   {"am", "Amharic"},
                                   {"ar", "Arabic"},
                                   {"as", "Assamese"},
                                   {"az", "Azerbaijani"},
                                   {"ba", "Bashkir"},
                                   {"be", "Belarusian"},
                                   {"bg", "Bulgarian"},
                                   {"bn", "Bengali"},
                                   {"bo", "Tibetan"},
                                   {"br", "Breton"},
                                   {"bs", "Bosnian"},
                                   {"ca", "Catalan"},
                                   {"cs", "Czech"},
                                   {"cy", "Welsh"},
                                   {"da", "Danish"},
                                   {"de", "German"},
                                   {"el", "Greek"},
                                   {"en", "English"},
                                   {"es", "Spanish"},
                                   {"et", "Estonian"},
                                   {"eu", "Basque"},
                                   {"fa", "Persian"},
                                   {"fi", "Finnish"},
                                   {"fil", "Filipino"},
                                   {"fo", "Faroese"},
                                   {"fr", "French"},
                                   {"gl", "Galician"},
                                   {"gu", "Gujarati"},
                                   {"ha", "Hausa"},
                                   {"haw", "Hawaiian"},
                                   {"he", "Hebrew"},
                                   {"hi", "Hindi"},
                                   {"hr", "Croatian"},
                                   {"ht", "Haitian Creole"},
                                   {"hu", "Hungarian"},
                                   {"hy", "Armenian"},
                                   {"id", "Indonesian"},
                                   {"is", "Icelandic"},
                                   {"it", "Italian"},
                                   {"ja", "Japanese"},
                                   {"jw", "Javanese"},
                                   {"ka", "Georgian"},
                                   {"kk", "Kazakh"},
                                   {"km", "Khmer"},
                                   {"kn", "Kannada"},
                                   {"ko", "Korean"},
                                   {"la", "Latin"},
                                   {"lb", "Luxembourgish"},
                                   {"ln", "Lingala"},
                                   {"lo", "Lao"},
                                   {"lt", "Lithuanian"},
                                   {"lv", "Latvian"},
                                   {"mg", "Malagasy"},
                                   {"mi", "Maori"},
                                   {"mk", "Macedonian"},
                                   {"ml", "Malayalam"},
                                   {"mn", "Mongolian"},
                                   {"mr", "Marathi"},
                                   {"ms", "Malay"},
                                   {"mt", "Maltese"},
                                   {"my", "Myanmar"},
                                   {"ne", "Nepali"},
                                   {"nl", "Dutch"},
                                   {"nn", "Nynorsk"},
                                   {"no", "Norwegian"},
                                   {"oc", "Occitan"},
                                   {"pa", "Punjabi"},
                                   {"pl", "Polish"},
                                   {"ps", "Pashto"},
                                   {"pt", "Portuguese"},
                                   {"ro", "Romanian"},
                                   {"ru", "Russian"},
                                   {"sa", "Sanskrit"},
                                   {"sd", "Sindhi"},
                                   {"si", "Sinhala"},
                                   {"sk", "Slovak"},
                                   {"sl", "Slovenian"},
                                   {"sn", "Shona"},
                                   {"so", "Somali"},
                                   {"sq", "Albanian"},
                                   {"sr", "Serbian"},
                                   {"su", "Sundanese"},
                                   {"sv", "Swedish"},
                                   {"sw", "Swahili"},
                                   {"ta", "Tamil"},
                                   {"te", "Telugu"},
                                   {"tg", "Tajik"},
                                   {"th", "Thai"},
                                   {"tk", "Turkmen"},
                                   {"tl", "Tagalog"},
                                   {"tr", "Turkish"},
                                   {"tt", "Tatar"},
                                   {"uk", "Ukrainian"},
                                   {"ur", "Urdu"},
                                   {"uz", "Uzbek"},
                                   {"vi", "Vietnamese"},
                                   {"yi", "Yiddish"},
                                   {"yo", "Yoruba"},
                                   {"yue", "Cantonese"},
                                   {"zh", "Chinese"},
                                   {"my", "Burmese"},
                                   {"zh", "Mandarin"},
                                   {"no", "nb"},
                                   {"jw", "jv"}};

}  // namespace

std::string language_code(std::string_view code_or_name) {
  const std::string_view without_region = code_or_name.substr(0, code_or_name.find_first_of("-_"));
  for (const auto& [code, name] : kLanguages) {
    if (same_letters(without_region, code) || same_letters(without_region, name)) return std::string(code);
  }
  return "";
}

std::string language_name(std::string_view code) {
  const auto* found = std::ranges::find(kLanguages, code, &Language::code);
  return found == std::end(kLanguages) ? "" : std::string(found->name);
}

}  // namespace milrun::tasks
