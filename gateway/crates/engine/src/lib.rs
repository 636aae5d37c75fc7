//! One whole gateway as a state machine.
