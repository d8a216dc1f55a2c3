/* Gives an image model one orange BGRA frame, and prints the first value of its first output: predict MODEL */
#include <milrun/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(milrun_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", milrun_error_get_message(error));
  milrun_error_free(error);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fputs("usage: predict MODEL\n", stderr), 2;
  milrun_model* model;
  milrun_call* call;
  check(milrun_model_open(argv[1], NULL, &model));
  check(milrun_call_create(model, &call));

  const milrun_feature* input = milrun_model_get_input(model, 0);
  if (!milrun_feature_is_image(input)) return fputs("error: the first input is not an image\n", stderr), 1;
  const int64_t* shape = milrun_feature_get_layout(input).shape;
  /* Cameras pad their rows, as here to 64 bytes. */
  const milrun_pixel_layout frame = {MILRUN_PIXELS_BGRA, shape[3], shape[2], (4 * shape[3] + 63) / 64 * 64};
  const size_t size = frame.height * frame.bytes_per_row;
  uint8_t* pixels = malloc(size);
  if (pixels == NULL) return 1;
  for (size_t i = 0; i < size; i += 4) memcpy(pixels + i, (uint8_t[]){0, 128, 255, 255}, 4);
  check(milrun_call_set_image(call, milrun_feature_get_name(input), &frame, pixels, size));
  check(milrun_call_run(call, NULL));

  const char* name = milrun_call_get_output_name(call, 0);
  milrun_array_layout layout;
  check(milrun_call_get_output_layout(call, name, &layout));
  size_t count = 1;
  for (size_t axis = 0; axis < layout.rank; ++axis) count *= layout.shape[axis];
  float* values = malloc(count * sizeof(float));
  layout.dtype = MILRUN_FP32;
  check(milrun_call_read_output(call, name, &layout, values, count * sizeof(float)));
  if (count > 0) printf("%s starts with %g\n", name, values[0]);

  free(values);
  free(pixels);
  milrun_call_free(call);
  milrun_model_free(model);
  return 0;
}
