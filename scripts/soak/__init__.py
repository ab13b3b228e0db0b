"""./run soak: random faults under a load that checks every byte."""
