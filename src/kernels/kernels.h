/* The kernels, written once. Each path includes them after its vector primitives. */
#include "elements.h"
#include "rescale.h"
#include "steps.h"

#include "map.h"
#include "reduction.h"

#include "staging.h"
#include "dot.h"
#include "ceiling.h"
#include "centres.h"
#include "ordered.h"
#include "wide.h"
#include "winograd.h"
#include "finish.h"
#ifdef BX_HAS_STORE_SOME_BYTES
#include "direct.h"
#endif
#include "pixel.h"
#include "convolution.h"

#define BX_PATH(name)                                                                                        \
    {                                                                                                        \
        name, BYTE_INPUTS, multiply_in_registers, {                                                          \
            [BX_MAP] = run_map, [BX_REDUCTION] = run_reduction, [BX_CONVOLUTION] = run_convolution           \
        }                                                                                                    \
    }
