"""The pipeline that computes one layer. Start at `array`, which connects its stages."""
