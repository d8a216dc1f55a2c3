// Flash attention in fp32, for every device.
#version 460
#define PARAMS AttentionParams
#include "common.glsl"
#include "flash.glsl"
