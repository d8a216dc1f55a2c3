#include "tasks/image/lettering.h"

#include <utf8proc.h>

#include <cmath>
#include <vector>

#include "tasks/tokenizer/unicode.h"

#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb/stb_truetype.h>

// The build names a font file, whose bytes become part of the program.
asm(".pushsection .rodata\n"
    ".balign 4\n"
    ".globl milrun_font\n"
    ".hidden milrun_font\n"
    "milrun_font: .incbin \"" MILRUN_FONT
    "\"\n"
    ".popsection");
extern "C" const unsigned char milrun_font[];

namespace milrun::tasks {
namespace {

const stbtt_fontinfo* font() {
  static const stbtt_fontinfo parsed = [] {
    stbtt_fontinfo info{};
    stbtt_InitFont(&info, milrun_font, 0);
    return info;
  }();
  return &parsed;
}

/// Composed, so that an accent sits on its letter. Line breaks and tabs become spaces.
std::vector<int> characters_to_write(std::string_view text) {
  const std::string composed = normalize_unicode(to_valid_utf8(text), true, false);
  std::vector<int> characters;
  for (size_t at = 0; at < composed.size();) {
    const char32_t character = next_character(composed, at);
    characters.push_back(is_space(character) ? ' ' : static_cast<int>(character));
  }
  return characters;
}

/// Calls `visit(glyph, x)` for each glyph, and returns the width of them all.
template <class Visit>
float lay_out(std::string_view text, float scale, const Visit& visit) {
  float x = 0;
  int previous = 0;
  for (const int character : characters_to_write(text)) {
    const int glyph = stbtt_FindGlyphIndex(font(), character);
    x += scale * stbtt_GetGlyphKernAdvance(font(), previous, glyph);
    visit(glyph, x);
    int advance = 0;
    stbtt_GetGlyphHMetrics(font(), glyph, &advance, nullptr);
    x += scale * advance;
    previous = glyph;
  }
  return x;
}

}  // namespace

bool can_write(std::string_view text) {
  for (const int character : characters_to_write(text)) {
    const int direction = utf8proc_get_property(character)->bidi_class;
    if (direction == UTF8PROC_BIDI_CLASS_R || direction == UTF8PROC_BIDI_CLASS_AL) return false;
    if (stbtt_FindGlyphIndex(font(), character) == 0) return false;
  }
  return true;
}

std::int64_t text_width(std::string_view text, float size) {
  return std::lround(lay_out(text, stbtt_ScaleForPixelHeight(font(), size), [](int, float) {}));
}

void write_text(Canvas& canvas, std::string_view text, std::int64_t left, std::int64_t top, float size, Rgb color) {
  const float scale = stbtt_ScaleForPixelHeight(font(), size);
  int ascent = 0;
  stbtt_GetFontVMetrics(font(), &ascent, nullptr, nullptr);
  const std::int64_t baseline = top + std::lround(ascent * scale);
  lay_out(text, scale, [&](int glyph, float x) {
    int width = 0;
    int height = 0;
    int first_column = 0;
    int first_row = 0;
    unsigned char* cover = stbtt_GetGlyphBitmapSubpixel(font(), scale, scale, x - std::floor(x), 0, glyph, &width,
                                                        &height, &first_column, &first_row);
    for (int i = 0; cover != nullptr && i < width * height; ++i) {
      const std::int64_t column = left + static_cast<std::int64_t>(std::floor(x)) + first_column + i % width;
      const std::int64_t row = baseline + first_row + i / width;
      // The root thickens thin strokes, which would fade at small sizes.
      canvas.fill({column, row, column + 1, row + 1}, color, std::sqrt(cover[i] / 255.0F));
    }
    stbtt_FreeBitmap(cover, nullptr);
  });
}

}  // namespace milrun::tasks
