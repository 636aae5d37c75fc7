//! A link model, a software RC host and a seeded simulator.

pub mod host;
pub mod link;
