// The double of the HIP runtime. It refuses, and counts as misuse, much that the real one lets pass or fails on later.
#include "runtime/allocations.h"
#include "runtime/devices.h"
#include "runtime/launches.h"
#include "runtime/ordering.h"
#include "runtime/sharing.h"
