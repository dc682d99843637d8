// The clock loop around the board's design. `simulated_board.py` calls it through ctypes.

#include "model.h"

using Board = cxxrtl_design::p_cxrelay__board;

extern "C" {

Board *model_open() { return fresh_from_reset<Board>(); }

void model_close(Board *board) { delete board; }

// Each byte of `levels` is `rx` for one cycle, and is replaced by `tx`. Returns `busy` at the end.
bool board_run(Board *board, uint8_t *levels, size_t cycles) {
    for (size_t cycle = 0; cycle < cycles; cycle++) {
        board->p_rx.set<bool>(levels[cycle]);
        tick(*board);
        levels[cycle] = board->p_tx.get<bool>();
    }
    return board->p_busy.get<bool>();
}
}
