//! Reliable streams over lossy long-haul paths.
