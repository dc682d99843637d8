// The clock loop around the CXXRTL model of the core. `cosim.py` calls it through ctypes.

#include <cxxrtl/cxxrtl.h>

#include <cstddef>
#include <cstdint>
#include <vector>

// CXXRTL's own registers and memories look for changes, to learn when a design has settled. This
// design settles in one pass, and the looking would take most of the time. The model finds these
// plainer ones first, as they are in its namespace.
namespace cxxrtl_design {

template <size_t Bits>
struct wire : cxxrtl::wire<Bits> {
    template <class Observer>
    CXXRTL_ALWAYS_INLINE bool commit(Observer &) {
        this->curr = this->next;
        return false;
    }
};

// For one write port that writes whole rows, which is all that the design has.
template <size_t Bits>
struct memory {
    using Row = cxxrtl::value<Bits>;
    std::vector<Row> rows;
    Row written, discarded, *target = &discarded;

    explicit memory(size_t depth) : rows(depth) {}

    CXXRTL_ALWAYS_INLINE const Row &operator[](size_t index) const { return rows[index]; }

    CXXRTL_ALWAYS_INLINE void update(size_t index, const Row &row, const Row &enable, int) {
        target = enable.data[0] ? &rows[index] : &discarded;
        written = row;
    }

    template <class Observer>
    CXXRTL_ALWAYS_INLINE bool commit(Observer &) {
        *target = written;
        return false;
    }
};

}  // namespace cxxrtl_design

#include "model.cpp"

namespace {

using Core = cxxrtl_design::p_cxrelay__core;

// One rising edge. The core's outputs are all registers, so nothing needs evaluating while the
// clock is low, and one evaluation a cycle is enough.
void tick(Core &core) {
    core.prev_p_clk.set(false);
    core.p_clk.set(true);
    core.eval();
    core.commit();
}

}  // namespace

extern "C" {

Core *core_open() {
    auto *core = new Core;
    core->p_reset.set(true);
    tick(*core);
    core->p_reset.set(false);
    return core;
}

void core_close(Core *core) { delete core; }

// Sends all of `request` and fills all of `reply`. Gives up, and returns false, once no byte has
// moved for `patience` cycles.
bool core_exchange(Core *core, const uint8_t *request, size_t request_size, uint8_t *reply,
                   size_t reply_size, uint64_t patience) {
    size_t sent = 0, received = 0;
    for (uint64_t quiet = 0; sent < request_size || received < reply_size; quiet++) {
        if (quiet > patience) return false;
        const bool sending = sent < request_size, receiving = received < reply_size;
        core->p_s__axis__tvalid.set(sending);
        core->p_m__axis__tready.set(receiving);
        if (sending && core->p_s__axis__tready.get<bool>()) {
            core->p_s__axis__tdata.set(request[sent++]);
            quiet = 0;
        }
        if (receiving && core->p_m__axis__tvalid.get<bool>()) {
            reply[received++] = core->p_m__axis__tdata.get<uint8_t>();
            quiet = 0;
        }
        tick(*core);
    }
    return true;
}
}
