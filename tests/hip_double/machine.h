// The machine that the double of HSA makes up from the environment, and shows to the double of HIP.
#pragma once
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

// One GPU agent. The partitions of a card share its slot, and differ in the PCI function.
struct Card {
    std::string architecture;
    int slot, partition, socket;
    size_t memory;

    bool cdna() const { return !architecture.compare(0, 4, "gfx9"); }
    bool integrated() const { return architecture == "gfx1036" || architecture == "gfx1152"; }
    int domain() const { return slot / 32; }
    int bus() const { return 0x10 + slot % 32; }
    // xGMI joins the CDNA cards, and PCIe the others. Between the two families there is no way.
    bool reaches(const Card &other) const { return cdna() == other.cdna(); }
};

// What HIP's allocator says of an address. `card` is an index into `double_cards`, or -1 for the host.
struct Owned {
    enum { NOTHING, ALLOCATED, OPENED, LOCKED, MIGRATING } how;
    char *base;
    size_t size;
    int card;
};

extern "C" {
// Those that ROCR_VISIBLE_DEVICES leaves.
const std::vector<Card> *double_cards();
extern Owned (*double_owner)(const void *address);
}

inline std::vector<std::string> listed(const char *text) {
    std::vector<std::string> items;
    for (size_t size; *text; text += size + (text[size] == ',')) items.emplace_back(text, size = strcspn(text, ","));
    return items;
}

// The indices below `count` that a visibility variable names, up to its first bad one.
inline std::vector<int> visible(const char *filter, size_t count) {
    std::vector<int> indices;
    for (size_t index = 0; !filter && index < count; index++) indices.push_back(index);
    for (const std::string &item : listed(filter ? filter : "")) {
        size_t index = atoi(item.c_str());
        if (index >= count || item != std::to_string(index)) break;
        indices.push_back(index);
    }
    return indices;
}
