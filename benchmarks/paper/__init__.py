"""The comparison with alpha-expansion and belief propagation from the SSPN paper."""
