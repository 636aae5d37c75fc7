//! A link model, a software RC host and a seeded simulator.
