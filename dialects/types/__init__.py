"""Element types and arrays, their limits, and the rounding of sizes."""
