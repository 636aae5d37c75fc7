//! RC termination: near side, far side and pairing.
