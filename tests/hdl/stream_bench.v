// Feeds the core the bytes in request.hex and prints its answer, stalling both streams at random.
module stream_bench;
    parameter REQUEST_SIZE = 1, REPLY_SIZE = 1;

    reg clk = 0, reset = 1, s_valid = 0, m_ready = 0;
    wire s_ready, m_valid;
    wire [7:0] m_data;
    reg [7:0] request [0:REQUEST_SIZE - 1];
    integer sent = 0, received = 0, cycle = 0, seed = 1;

    cxrelay_core core (
        .clk(clk), .reset(reset),
        .s_axis_tdata(request[sent]), .s_axis_tvalid(s_valid), .s_axis_tready(s_ready),
        .m_axis_tdata(m_data), .m_axis_tvalid(m_valid), .m_axis_tready(m_ready)
    );

    initial $readmemh("request.hex", request);
    always #1 clk = !clk;

    always @(posedge clk) begin
        reset <= 0;
        cycle <= cycle + 1;
        m_ready <= $random(seed);
        if (!s_valid || s_ready) s_valid <= sent + s_valid < REQUEST_SIZE && $random(seed) % 4 != 0;
        if (s_valid && s_ready) sent <= sent + 1;
        if (m_valid && m_ready) begin
            $write("%h", m_data);
            received <= received + 1;
        end
        if (received == REPLY_SIZE || cycle == 50000) $finish(0);
    end
endmodule
