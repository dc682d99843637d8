// The ULX3S around `cxrelay_board`: a clock, a reset and two lights.
// `cxrelay hdl build` defines MULTIPLY and DIVIDE.

module ulx3s (
    input crystal,  // 25 MHz
    input from_usb,
    output to_usb,
    output led_passed,
    output led_busy
);
    wire clk, feedback, locked;

    // The loop locks at the crystal's own rate, so the oscillator runs at MULTIPLY times that.
    (* FREQUENCY_PIN_CLKI = "25", FREQUENCY_PIN_CLKOP = "25" *)
    (* ICP_CURRENT = "12", LPF_RESISTOR = "8", MFG_ENABLE_FILTEROPAMP = "1", MFG_GMCREF_SEL = "2" *)
    EHXPLLL #(
        .CLKI_DIV(1), .CLKFB_DIV(1), .FEEDBK_PATH("CLKOP"),
        .CLKOP_ENABLE("ENABLED"), .CLKOP_DIV(`MULTIPLY), .CLKOP_CPHASE(`MULTIPLY / 2 - 1),
        .CLKOS_ENABLE("ENABLED"), .CLKOS_DIV(`DIVIDE), .CLKOS_CPHASE(`MULTIPLY / 2 - 1)
    ) pll (
        .CLKI(crystal), .CLKFB(feedback), .CLKOP(feedback), .CLKOS(clk), .LOCK(locked),
        .RST(1'b0), .STDBY(1'b0), .PLLWAKESYNC(1'b0), .ENCLKOP(1'b0),
        .PHASESEL0(1'b0), .PHASESEL1(1'b0), .PHASEDIR(1'b1), .PHASESTEP(1'b1), .PHASELOADREG(1'b1)
    );

    // Reset lasts until the clock has been steady for eight cycles.
    reg [7:0] steady = 0;
    reg reset = 1;
    always @(posedge clk) begin
        steady <= {steady[6:0], locked};
        reset <= !(&steady[7:1]);
    end

    cxrelay_board board (
        .clk(clk), .reset(reset), .rx(from_usb), .tx(to_usb), .busy(led_busy), .passed(led_passed)
    );
endmodule
