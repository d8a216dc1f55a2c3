// Flash attention on matrix units.
#version 460
#define MATRIX
#define PARAMS AttentionParams
#include "common.glsl"
#include "flash.glsl"
