// The CXXRTL model of a design, and its clock.

#include <cxxrtl/cxxrtl.h>

#include <cstddef>
#include <cstdint>
#include <vector>

// CXXRTL's own registers and memories detect changes, to learn when a design has settled. This
// design settles in one pass, and that detection would take most of the time. These simpler types
// replace CXXRTL's, because they are in the model's own namespace.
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

// One rising edge. The design's outputs are all registers, so nothing needs evaluating while the
// clock is low, and one evaluation a cycle is enough.
template <class Design>
void tick(Design &design) {
    design.prev_p_clk.set(false);
    design.p_clk.set(true);
    design.eval();
    design.commit();
}

template <class Design>
Design *fresh_from_reset() {
    auto *design = new Design;
    design->p_reset.set(true);
    for (int cycle = 0; cycle < 2; cycle++) tick(*design);
    design->p_reset.set(false);
    return design;
}
