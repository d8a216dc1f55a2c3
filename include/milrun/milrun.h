// The whole C++ API. That of C is in milrun/c_api.h.
#pragma once

#include "milrun/buffers.h"
#include "milrun/convert.h"
#include "milrun/device.h"
#include "milrun/dtype.h"
#include "milrun/error.h"
#include "milrun/info.h"
#include "milrun/memory.h"
#include "milrun/model.h"
#include "milrun/tensor.h"
