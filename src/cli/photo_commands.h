// What milrun classify and milrun embed do with a model that takes photos.
#pragma once

#include "cli/batch/batch.h"
#include "tasks/kinds.h"

namespace milrun::cli {

void classify_photos(tasks::ClassifyImageTask& task, const BatchArguments& arguments, const Job& job);
void embed_photos(tasks::EmbedImageTask& task, const BatchArguments& arguments, const Job& job);

}  // namespace milrun::cli
