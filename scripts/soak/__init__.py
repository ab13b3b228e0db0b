"""./run soak: random faults under a load that checks every byte, then races of four hosts."""
