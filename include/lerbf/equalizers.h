// The kernels of the equalizers.
#pragma once

#include "lerbf/front_end.h"

namespace lerbf {

template <class Define>
void list_equalizer_kernels(Define define)
{
    define("copy_undamaged", &copy_undamaged);
    define("condition", &condition);
}

} // namespace lerbf
