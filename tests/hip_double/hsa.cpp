// The double of HSA: CPU and GPU agents, their pools, the links between them, and the owners of addresses.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "control.h"
#include "hsa_api.h"
#include "machine.h"

namespace {

constexpr size_t NODE_BYTES = size_t(64) << 30;
constexpr uint32_t FINE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
constexpr uint32_t COARSE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
constexpr uint32_t EXTENDED = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED;

struct Agent {
    hsa_device_type_t type;
    const Card *card;
    std::vector<uint32_t> pools;  // Their flags, or 0 for the memory that a group shares.
};

int sockets() { return getenv("HIP_DOUBLE_CPUS") ? atoi(getenv("HIP_DOUBLE_CPUS")) : 2; }

// CPUs, then GPUs, then a neural engine. An agent's place here is its node.
const std::vector<Agent> &agents() {
    static auto *all = [] {
        std::vector<uint32_t> host{FINE, EXTENDED, FINE | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT, COARSE};
        auto *made = new std::vector<Agent>(sockets(), {HSA_DEVICE_TYPE_CPU, nullptr, host});
        for (const Card &card : *double_cards()) {
            made->push_back({HSA_DEVICE_TYPE_GPU, &card, {0, COARSE}});
            if (card.cdna()) made->back().pools = {FINE, EXTENDED, COARSE, 0};
        }
        made->push_back({HSA_DEVICE_TYPE_DSP, nullptr, {COARSE}});
        return made;
    }();
    return *all;
}

constexpr uint64_t FIRST = uint64_t(0x5A) << 40, STEP = 16;  // Past 32 bits, as the real handles are.
uint64_t handle_of(size_t node) { return FIRST + node * STEP; }
size_t node_of(uint64_t handle) { return (handle - FIRST) / STEP; }

// A distance of 0 is no way at all.
hsa_amd_memory_pool_link_info_t link(size_t from, size_t to, uint32_t flags) {
    hsa_amd_memory_pool_link_info_t way{};
    const Card *a = agents()[from].card, *b = agents()[to].card;
    bool near = (a ? a->socket : from) == (b ? b->socket : to);
    way.link_type = a && b && a->cdna() ? HSA_AMD_LINK_INFO_TYPE_XGMI : HSA_AMD_LINK_INFO_TYPE_PCIE;
    if (from == to || (a && b && !a->reaches(*b))) return way;
    if (way.link_type == HSA_AMD_LINK_INFO_TYPE_XGMI) way.numa_distance = a->slot == b->slot ? 13 : near ? 15 : 30;
    else if (!b || flags != FINE) way.numa_distance = 20 * (!!a + !!b) + 32 * !near;
    return way;
}

std::atomic<pid_t> starter;
std::atomic<long> starts;
thread_local const char *call;

hsa_status_t guarded(const char *name, const std::function<hsa_status_t()> &body) {
    call = name;
    if (double_should_fail(name)) return HSA_STATUS_ERROR;
    if (starter && starter != getpid()) return double_misuse(name, "a call in a forked child"), HSA_STATUS_ERROR;
    // HIP starts the real one too, but nothing promises that.
    if (!starter && strcmp(name, "hsa_init"))
        return double_misuse(name, "a call before hsa_init"), HSA_STATUS_ERROR_NOT_INITIALIZED;
    return body();
}

}  // namespace

#define API(name, parameters, ...) \
    extern "C" hsa_status_t name parameters { return guarded(__func__, [&] { __VA_ARGS__; return HSA_STATUS_SUCCESS; }); }
#define REQUIRE(condition, what) if (!(condition)) return double_misuse(call, what), HSA_STATUS_ERROR_INVALID_ARGUMENT
#define FIND_AGENT(node, which)              \
    size_t node = node_of(which.handle);     \
    REQUIRE(node < agents().size() && which.handle == handle_of(node), "not an agent")
#define FIND_POOL(node, flags, which)                                                           \
    size_t node = node_of(which.handle), place = which.handle % STEP - 1;                       \
    REQUIRE(node < agents().size() && place < agents()[node].pools.size(), "not a memory pool"); \
    uint32_t flags = agents()[node].pools[place]

Owned (*double_owner)(const void *);

// Each of HIP_DOUBLE_GPUS is an architecture, perhaps with a count of partitions, as in gfx942/4.
extern "C" const std::vector<Card> *double_cards() {
    static auto *cards = [] {
        std::vector<Card> all;
        size_t memory = strtoull(getenv("HIP_DOUBLE_MEMORY"), nullptr, 10);
        int slot = 0;
        for (const std::string &item : listed(getenv("HIP_DOUBLE_GPUS"))) {
            size_t slash = item.find('/');
            for (int part = 0; part < (slash == item.npos ? 1 : atoi(&item[slash + 1])); part++)
                all.push_back({item.substr(0, slash), slot, part, slot % sockets(), memory});
            slot++;
        }
        auto *shown = new std::vector<Card>;
        for (int index : visible(getenv("ROCR_VISIBLE_DEVICES"), all.size())) shown->push_back(all[index]);
        return shown;
    }();
    return cards;
}

extern "C" long double_hsa_starts() { return starts; }

extern "C" hsa_status_t hsa_status_string(hsa_status_t, const char **words) {
    return *words = "HSA_STATUS_ERROR: a double", HSA_STATUS_SUCCESS;
}

API(hsa_init, (),
    if (!*getenv("HIP_DOUBLE_GPUS")) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    usleep(5000);  // Long enough for other threads to arrive.
    starts++;
    starter = getpid())

API(hsa_iterate_agents, (hsa_status_t (*visit)(hsa_agent_t, void *), void *data),
    for (size_t node = 0; node < agents().size(); node++)
        if (hsa_status_t status = visit({handle_of(node)}, data)) return status)

API(hsa_agent_get_info, (hsa_agent_t which, hsa_agent_info_t attribute, void *value),
    FIND_AGENT(node, which);
    const Card *card = agents()[node].card;
    auto *number = (uint32_t *)value;
    std::string name = card ? "HIP double " + std::to_string(card->slot) : "A double's CPU";
    switch (int(attribute)) {
        case HSA_AGENT_INFO_NAME: strncpy((char *)value, card ? card->architecture.c_str() : name.c_str(), 64); break;
        // A card that is newer than libdrm's table has no name.
        case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
            strncpy((char *)value, card && card->architecture == "gfx1201" ? "" : name.c_str(), 64);
            break;
        case HSA_AGENT_INFO_NODE: *number = node; break;
        case HSA_AGENT_INFO_DEVICE: *number = agents()[node].type; break;
        case HSA_AMD_AGENT_INFO_BDFID: *number = card ? card->bus() << 8 | card->partition : 0; break;
        case HSA_AMD_AGENT_INFO_DOMAIN: *number = card ? card->domain() : 0; break;
        default: REQUIRE(false, "an attribute that the double lacks");
    })

API(hsa_amd_agent_iterate_memory_pools,
    (hsa_agent_t which, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data),
    FIND_AGENT(node, which);
    for (size_t place = 0; place < agents()[node].pools.size(); place++)
        if (hsa_status_t status = visit({which.handle + place + 1}, data)) return status)

API(hsa_amd_memory_pool_get_info, (hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute, void *value),
    FIND_POOL(node, flags, pool);
    const Card *card = agents()[node].card;
    switch (attribute) {
        case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
            *(uint32_t *)value = flags ? HSA_AMD_SEGMENT_GLOBAL : HSA_AMD_SEGMENT_GROUP;
            break;
        case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
            REQUIRE(flags, "the flags of a pool that is not global, which are undefined");
            *(uint32_t *)value = flags;
            break;
        case HSA_AMD_MEMORY_POOL_INFO_SIZE: *(size_t *)value = !flags ? 64 << 10 : card ? card->memory : NODE_BYTES; break;
        default: REQUIRE(false, "an attribute that the double lacks");
    })

// Like the real one, it gives any route as one hop.
API(hsa_amd_agent_memory_pool_get_info,
    (hsa_agent_t which, hsa_amd_memory_pool_t pool, hsa_amd_agent_memory_pool_info_t attribute, void *value),
    FIND_AGENT(from, which);
    FIND_POOL(to, flags, pool);
    REQUIRE(flags, "a link to a pool that is not global");
    auto way = link(from, to, flags);
    if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS)
        return *(uint32_t *)value = !!way.numa_distance, HSA_STATUS_SUCCESS;
    REQUIRE(attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, "an attribute that the double lacks");
    REQUIRE(way.numa_distance, "the entries of a route without hops, of which the real one still writes one");
    *(hsa_amd_memory_pool_link_info_t *)value = way)

API(hsa_amd_pointer_info,
    (const void *address, hsa_amd_pointer_info_t *info, void *(*allocate)(size_t), uint32_t *, hsa_agent_t **),
    REQUIRE(address && info->size && !allocate, "a null address, a struct without its size, or a list of agents");
    Owned owned = double_owner ? double_owner(address) : Owned{};
    hsa_amd_pointer_info_t found{uint32_t(std::min<size_t>(info->size, sizeof found))};
    switch (owned.how) {
        case Owned::NOTHING: break;
        case Owned::ALLOCATED: found.type = HSA_EXT_POINTER_TYPE_HSA; break;
        case Owned::OPENED: found.type = HSA_EXT_POINTER_TYPE_IPC; break;
        case Owned::LOCKED: found.type = HSA_EXT_POINTER_TYPE_LOCKED; break;
        // Each version stands for one of the ways in which the real ones make managed memory.
        case Owned::MIGRATING: found.type = hsa_amd_pointer_type_t(DOUBLE_MAJOR < 6 ? 1 : DOUBLE_MAJOR < 7 ? 0 : 5); break;
    }
    if (found.type) {
        found.hostBaseAddress = owned.card < 0 ? owned.base : nullptr;
        found.agentBaseAddress = owned.base + (owned.how == Owned::LOCKED ? size_t(1) << 47 : 0);
        found.sizeInBytes = owned.size;
        found.agentOwner = {handle_of(owned.card < 0 ? 0 : sockets() + owned.card)};
    }
    memcpy(info, &found, found.size))
