// The whole public API.
#pragma once

#include "milrun/dtype.h"
#include "milrun/error.h"
#include "milrun/info.h"
#include "milrun/model.h"
#include "milrun/tensor.h"
