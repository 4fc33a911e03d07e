// The double of comgr: only the list of targets.
#include <cstddef>
#include <iterator>

#include "control.h"

#define TARGET(name) "amdgcn-amd-amdhsa--" name
static const char *const targets[] = {
    TARGET("gfx906"), TARGET("gfx90a"), TARGET("gfx942"), TARGET("gfx1030"), TARGET("gfx1100"),
#if DOUBLE_MAJOR >= 6
    TARGET("gfx1201"), TARGET("gfx11-generic"),
#endif
};

extern "C" const char *double_target(size_t index) { return index < std::size(targets) ? targets[index] : nullptr; }

extern "C" int amd_comgr_get_isa_count(size_t *count) {
    if (double_should_fail(__func__)) return 1;
    *count = std::size(targets);
    return 0;
}

extern "C" int amd_comgr_get_isa_name(size_t index, const char **name) {
    if (double_should_fail(__func__)) return 1;
    return (*name = double_target(index)) ? 0 : 2;
}
