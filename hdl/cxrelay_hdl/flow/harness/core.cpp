// The clock loop around the core. `cosim.py` calls it through ctypes.

#include "model.h"

using Core = cxxrtl_design::p_cxrelay__core;

extern "C" {

Core *model_open() { return fresh_from_reset<Core>(); }

void model_close(Core *core) { delete core; }

// Sends all of `request` and fills all of `reply`. Gives up, and returns false, once no byte has
// moved for `timeout_cycles` cycles.
bool core_exchange(Core *core, const uint8_t *request, size_t request_size, uint8_t *reply,
                   size_t reply_size, uint64_t timeout_cycles) {
    size_t sent = 0, received = 0;
    for (uint64_t quiet = 0; sent < request_size || received < reply_size; quiet++) {
        if (quiet > timeout_cycles) return false;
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
