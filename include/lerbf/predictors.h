#pragma once

#include "lerbf/span.h"

namespace lerbf {

template <class Define>
void list_predictor_kernels([[maybe_unused]] Define define)
{
}

} // namespace lerbf
